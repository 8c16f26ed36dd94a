//! Student's t distribution, for any degrees of freedom from 1 up, whole or not.

use super::beta;

/// The 97.5th percentile.
pub fn critical_value(freedom: f64) -> f64 {
    let share = beta::quantile(0.95, 0.5, freedom / 2.0);
    (freedom * share / (1.0 - share)).sqrt()
}

/// The chance of a value further from 0 than `t`.
pub fn both_tails(t: f64, freedom: f64) -> f64 {
    beta::below(freedom / (freedom + t * t), freedom / 2.0, 0.5)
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
