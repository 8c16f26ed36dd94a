//! Student's t distribution, for any degrees of freedom from 1 up, whole or not.

/// The 97.5th percentile, found by bisection.
pub fn critical_value(freedom: f64) -> f64 {
    // It falls from 12.71 at one degree of freedom towards the normal's 1.96.
    let mut low = 1.9;
    let mut high = 13.0;
    for _ in 0..52 {
        let middle = (low + high) / 2.0;
        if both_tails(middle, freedom) > 0.05 { low = middle } else { high = middle }
    }
    low
}

/// The incomplete beta function I(x; freedom / 2, 1 / 2), by its continued fraction, which is quick for t² > 3.
fn both_tails(t: f64, freedom: f64) -> f64 {
    let a = freedom / 2.0;
    let b = 0.5;
    let x = freedom / (freedom + t * t);
    let mut denominator = 1.0;
    for m in (0..300).rev().map(f64::from) {
        let even = (m + 1.0) * (b - m - 1.0) * x / ((a + 2.0 * m + 1.0) * (a + 2.0 * m + 2.0));
        let odd = -(a + m) * (a + b + m) * x / ((a + 2.0 * m) * (a + 2.0 * m + 1.0));
        denominator = 1.0 + odd / (1.0 + even / denominator);
    }
    let ln_beta = ln_gamma(a) + ln_gamma(b) - ln_gamma(a + b);
    (a * x.ln() + b * (1.0 - x).ln() - ln_beta).exp() / (a * denominator)
}

/// Stirling's series, after stepping up to where it is accurate.
fn ln_gamma(x: f64) -> f64 {
    if x < 20.0 {
        return ln_gamma(x + 1.0) - x.ln();
    }
    let series = 1.0 / (12.0 * x) - 1.0 / (360.0 * x.powi(3)) + 1.0 / (1260.0 * x.powi(5));
    (x - 0.5) * x.ln() - x + std::f64::consts::TAU.ln() / 2.0 + series
}

#[cfg(test)]
mod tests {
    #[test]
    fn critical_values_match_scipy() {
        for (freedom, expected) in [
            (1.0, 12.7062047362),
            (1.3, 7.5005293256),
            (2.0, 4.3026527297),
            (5.0, 2.5705818356),
            (7.43, 2.3371632631),
            (10.0, 2.2281388520),
            (100.0, 1.9839715185),
            (5000.0, 1.9604385517),
            (500000.0, 1.9599687291),
        ] {
            let found = super::critical_value(freedom);
            assert!((found - expected).abs() < 1e-8, "{freedom}: {found}");
        }
    }
}
