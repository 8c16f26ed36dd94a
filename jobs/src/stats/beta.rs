//! The beta distribution, which gives the binomial's and Student's too.

/// The chance of a value of at most `x`: the regularised incomplete beta function.
pub fn below(x: f64, a: f64, b: f64) -> f64 {
    if x <= 0.0 || x >= 1.0 {
        return x.clamp(0.0, 1.0);
    }
    // The continued fraction is quick only on the near side of the mean.
    if x < (a + 1.0) / (a + b + 2.0) {
        kernel(x, a, b) / (a * continued_fraction(x, a, b))
    } else {
        1.0 - kernel(x, a, b) / (b * continued_fraction(1.0 - x, b, a))
    }
}

/// The value that has this chance below it, by Newton's method within a bracket.
pub fn quantile(chance: f64, a: f64, b: f64) -> f64 {
    let mut low = 0.0;
    let mut high = 1.0;
    let mut x = a / (a + b);
    for _ in 0..100 {
        let excess = below(x, a, b) - chance;
        if excess > 0.0 {
            high = x
        } else {
            low = x
        }
        let density = kernel(x, a, b) / (x * (1.0 - x));
        let newton = x - excess / density;
        if (newton - x).abs() <= 1e-13 * x {
            break;
        }
        x = if low < newton && newton < high { newton } else { (low + high) / 2.0 };
    }
    x
}

/// x^a (1 - x)^b / B(a, b).
fn kernel(x: f64, a: f64, b: f64) -> f64 {
    (a * x.ln() + b * (-x).ln_1p() + ln_gamma(a + b) - ln_gamma(a) - ln_gamma(b)).exp()
}

/// By Lentz's method. It takes a number of steps near the square root of `a + b`.
fn continued_fraction(x: f64, a: f64, b: f64) -> f64 {
    let mut value = 1.0;
    let mut upper = 1.0;
    let mut lower = 0.0;
    for m in (0..100_000).map(f64::from) {
        let odd = -(a + m) * (a + b + m) * x / ((a + 2.0 * m) * (a + 2.0 * m + 1.0));
        let even = (m + 1.0) * (b - m - 1.0) * x / ((a + 2.0 * m + 1.0) * (a + 2.0 * m + 2.0));
        let before = value;
        for term in [odd, even] {
            lower = 1.0 / (1.0 + term * lower);
            upper = 1.0 + term / upper;
            value *= upper * lower;
        }
        if (value - before).abs() <= 1e-15 * value.abs() {
            break;
        }
    }
    value
}

/// Stirling's series, after stepping up to where it is accurate.
fn ln_gamma(mut x: f64) -> f64 {
    let mut steps = 1.0;
    while x < 20.0 {
        steps *= x;
        x += 1.0;
    }
    let series = 1.0 / (12.0 * x) - 1.0 / (360.0 * x.powi(3)) + 1.0 / (1260.0 * x.powi(5));
    (x - 0.5) * x.ln() - x + std::f64::consts::TAU.ln() / 2.0 + series - f64::ln(steps)
}
