//! The CR2 variance of weighted means whose rows come in families, with Bell and McCaffrey's degrees of freedom.
//!
//! CR2 undoes the shrinking of residuals: it multiplies a family's by the inverse square root of the covariance that
//! they would have if rows were independent. For a mean, that matrix differs from the identity only in the plane of
//! the family's weights and a vector of ones. So five sums stand for a family of any size.

use super::without_residue;

/// Over the rows of one family that go into one mean.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sums {
    pub rows: f64,
    pub weights: f64,
    /// Of the weights.
    pub squares: f64,
    pub residuals: f64,
    pub weighted_residuals: f64,
}

impl Sums {
    pub fn with(self, weight: f64, residual: f64) -> Self {
        Self {
            rows: self.rows + 1.0,
            weights: self.weights + weight,
            squares: self.squares + weight * weight,
            residuals: self.residuals + residual,
            weighted_residuals: self.weighted_residuals + weight * residual,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Spread {
    pub variance: f64,
    pub freedom: f64,
}

/// Of the sum of `MEANS` means, each times its factor. It takes at least two families, each with rows in every mean.
pub fn spread<const MEANS: usize>(
    families: impl Iterator<Item = [Sums; MEANS]> + Clone,
    factors: [f64; MEANS],
) -> Spread {
    let mut weights = [0.0; MEANS];
    let mut squares = [0.0; MEANS];
    for family in families.clone() {
        for (mean, sums) in family.iter().enumerate() {
            weights[mean] += sums.weights;
            squares[mean] += sums.squares;
        }
    }
    let mut variance = 0.0;
    let mut freedom = Freedom::<MEANS>::new();
    for family in families {
        let terms: [Term; MEANS] =
            std::array::from_fn(|mean| Term::of(family[mean], weights[mean], squares[mean], factors[mean]));
        variance += without_residue(terms.iter().map(|term| term.residual).sum()).powi(2);
        freedom.add(&terms);
    }
    Spread { variance, freedom: freedom.value() }
}

/// What one family gives to one mean's variance.
struct Term {
    /// Its adjusted, weighted residual.
    residual: f64,
    /// The variance of that, if rows were independent with a variance of 1.
    expected: f64,
    /// With those of another family, they give the covariance of the two: -(a c' + c a').
    a: f64,
    c: f64,
}

impl Term {
    fn of(sums: Sums, all_weights: f64, all_squares: f64, factor: f64) -> Self {
        // From here on, all the weights add up to 1.
        let share = sums.weights / all_weights;
        let squares = sums.squares / all_weights.powi(2);
        let all_squares = all_squares / all_weights.powi(2);
        // The family's weights, along the vector of ones and (squared) across it.
        let root = sums.rows.sqrt();
        let along = share / root;
        let across = (squares - along * along).max(0.0);
        // In that plane the covariance is [[corner, -root √across], [-root √across, 1]].
        let corner = 1.0 - 2.0 * share + sums.rows * all_squares;
        let determinant_root = (corner - sums.rows * across).max(f64::EPSILON).sqrt();
        let scale = factor / (determinant_root * (corner + 1.0 + 2.0 * determinant_root).sqrt());
        let adjusted_along = scale * ((1.0 + determinant_root) * along + root * across);
        let stretch_across = scale * (share + corner + determinant_root);

        let residual_along = sums.residuals / root;
        let residual_across = sums.weighted_residuals / all_weights - along * residual_along;
        let a = adjusted_along * root;
        Self {
            residual: adjusted_along * residual_along + stretch_across * residual_across,
            expected: factor * factor * squares,
            a,
            c: adjusted_along * along + stretch_across * across - a * all_squares / 2.0,
        }
    }
}

/// Satterthwaite's degrees of freedom: the squared trace of the families' covariance, over the sum of its squares.
struct Freedom<const MEANS: usize> {
    trace: f64,
    squares: f64,
    /// For each two means, the sums of a a, a c and c c over the families so far. They spare a pass over all pairs.
    products: [[[f64; 3]; MEANS]; MEANS],
}

impl<const MEANS: usize> Freedom<MEANS> {
    fn new() -> Self {
        Self { trace: 0.0, squares: 0.0, products: [[[0.0; 3]; MEANS]; MEANS] }
    }

    fn add(&mut self, terms: &[Term; MEANS]) {
        let expected: f64 = terms.iter().map(|term| term.expected).sum();
        self.trace += expected;
        self.squares += expected * expected;
        for (one, products) in terms.iter().zip(&mut self.products) {
            for (other, [aa, ac, cc]) in terms.iter().zip(products) {
                self.squares += 2.0 * (one.c * other.c * *aa + 2.0 * one.c * other.a * *ac + one.a * other.a * *cc);
                *aa += one.a * other.a;
                *ac += one.a * other.c;
                *cc += one.c * other.c;
            }
        }
    }

    fn value(&self) -> f64 {
        (self.trace * self.trace / self.squares).max(1.0)
    }
}
