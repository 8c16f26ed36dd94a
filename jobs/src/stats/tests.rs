//! Each method against R 4.2, with survey 4.1.1 and clubSandwich 0.5.8. `jobs/tests/peers/intervals.R` prints the
//! expected values, from the same rows.

use super::sample::Sample;
use super::*;

#[track_caller]
fn assert_all_near<const N: usize>(found: [f64; N], expected: [f64; N]) {
    let is_near = |(found, expected): (&f64, f64)| (found - expected).abs() <= 1e-8 * expected.abs();
    assert!(found.iter().zip(expected).all(is_near), "{found:?} is not {expected:?}");
}

fn ends(interval: Option<Interval>) -> [f64; 2] {
    let Interval { low, high } = interval.unwrap();
    [low, high]
}

/// Of 3, 6, 9, 12 and 30 rows.
fn family(row: u32) -> u32 {
    [3, 9, 18, 30].iter().filter(|start| row >= **start).count() as u32
}

fn sixty(value: fn(u32) -> f64, is_weighted: bool, has_families: bool) -> Vec<Observation> {
    let row = |row| Observation {
        value: value(row),
        weight: if is_weighted { 1.0 + f64::from(row * 5 % 11) / 4.0 } else { 1.0 },
        family: has_families.then(|| family(row)),
    };
    (0..60).map(row).collect()
}

fn answer(row: u32) -> f64 {
    f64::from(row * 7 % 10 < [9, 2, 8, 3, 7][family(row) as usize])
}

fn number(row: u32) -> f64 {
    f64::from(row * 13 % 17) / 4.0 - 1.0 + f64::from(family(row)) / 2.0
}

/// Each entry is a number of rows, their value and their weight.
fn repeated(entries: &[(usize, f64, f64)]) -> Vec<Observation> {
    let rows = |&(count, value, weight)| std::iter::repeat_n(Observation { value, weight, family: None }, count);
    entries.iter().flat_map(rows).collect()
}

#[test]
fn wilson_is_that_of_prop_test() {
    assert_all_near(ends(wilson(41, 45)), [0.7926642466571, 0.9648888832736]);
}

#[test]
fn wilson_is_exact_at_the_ends_and_absent_without_trials() {
    assert_eq!((wilson(0, 7).unwrap().low, wilson(7, 7).unwrap().high), (0.0, 1.0));
    assert_eq!((wilson(0, 0), wilson(2, 1)), (None, None));
}

#[test]
fn korn_graubard_on_equal_families_is_that_of_svyciprop() {
    let row = |row: u32| Observation {
        value: f64::from(row * 7 % 10 < [9, 2, 8, 3, 7, 6][row as usize / 10]),
        weight: 1.0,
        family: Some(row / 10),
    };
    let estimate = rate(&(0..60).map(row).collect::<Vec<_>>()).unwrap();
    assert_all_near(ends(estimate.interval), [0.2687810164831, 0.8541194833968]);
}

#[test]
fn korn_graubard_rests_on_clubsandwichs_variance_and_freedom() {
    for (is_weighted, has_families, expected) in [
        (false, true, [0.01574781179528, 2.38083538083538, 0.12053572837713, 0.95058215861648]),
        (true, true, [0.0162562454057, 2.4071182858287, 0.1176279499191, 0.9513493873550]),
        (true, false, [0.0046575040477, 41.7695891343030, 0.4360103309476, 0.7180965999642]),
    ] {
        let rows = sixty(answer, is_weighted, has_families);
        let spread = Sample::of(&rows).unwrap().spread();
        let estimate = rate(&rows).unwrap();
        let [low, high] = ends(estimate.interval);
        assert_all_near([spread.variance, spread.freedom, low, high], expected);
        assert_eq!(estimate.method, Method::KornGraubard);
    }
}

#[test]
fn families_that_agree_are_worth_no_more_than_their_rows() {
    let row = |row: u32| Observation { value: f64::from(row % 2), weight: 1.0, family: Some(row / 10) };
    let estimate = rate(&(0..60).map(row).collect::<Vec<_>>()).unwrap();
    // binom.test(30, 60)
    assert_all_near(ends(estimate.interval), [0.3680620319424, 0.6319379680576]);
}

#[test]
fn jeffreys_joins_the_strata() {
    let estimate = rate(&repeated(&[(37, 1.0, 1.0), (1, 0.0, 1.0), (4, 1.0, 9.25), (3, 0.0, 9.25)])).unwrap();
    assert_all_near(ends(estimate.interval), [0.4968941159693, 0.9090439944340]);
}

#[test]
fn a_heavy_stratum_in_which_nothing_was_seen_still_widens_the_interval() {
    let mut rows = repeated(&[(2000, 0.0, 1.0), (3, 0.0, 50.0)]);
    for has_families in [false, true] {
        for (index, row) in (0..).zip(&mut rows) {
            row.family = has_families.then_some(index / 2);
        }
        // The three rows stand for 7% of the cases, and half of those could well be yes.
        let [low, high] = ends(rate(&rows).unwrap().interval);
        assert!(low == 0.0 && high > 0.035, "{low} to {high}");
    }
}

#[test]
fn rows_that_share_no_family_or_all_share_one_are_independent() {
    let mut rows = sixty(answer, false, false);
    let plain = rate(&rows).unwrap();
    (0..).zip(&mut rows).for_each(|(index, row)| row.family = Some(index));
    assert_eq!((rate(&rows).unwrap(), plain.method), (plain, Method::Wilson));
    rows.iter_mut().for_each(|row| row.family = Some(3));
    assert_eq!(rate(&rows).unwrap(), Estimate { caution: Some(Caution::OneFamily), ..plain });
}

#[test]
fn paired_numbers_are_as_in_t_test_and_coef_test() {
    let Difference { estimate, p } = paired(&sixty(number, false, false), Outcomes::Numbers).unwrap();
    assert_all_near(ends(estimate.interval), [2.085289627189, 2.814710372811]);
    assert_all_near([p.unwrap()], [1.301165293842e-19]);
    let weighted = paired(&sixty(number, true, false), Outcomes::Numbers).unwrap();
    assert_all_near([weighted.estimate.value, weighted.p.unwrap()], [2.487569060773, 5.419958138455e-16]);

    let rows = sixty(number, true, true);
    let sample = Sample::of(&rows).unwrap();
    let variances = [sample.spread().variance, sample.spread_of_families().variance];
    assert_all_near(variances, [0.19677992795423, 0.27625820409670]);
}

#[test]
fn agresti_min_adds_half_an_item_of_each_kind() {
    let items = repeated(&[(17, 0.0, 1.0), (9, -0.5, 1.0), (1, -1.0, 1.0)]);
    let Difference { estimate, p } = paired(&items, Outcomes::Repeated).unwrap();
    assert_all_near(ends(estimate.interval), [-0.316586311783360, -0.062724033044227]);
    assert_all_near([p.unwrap()], [0.004946753565023]);
}

#[test]
fn mcnemar_is_binom_test_on_the_items_that_differ() {
    for (gained, lost, expected) in
        [(10, 19, 0.13604594767094), (499_000, 501_000, 0.04560829986538), (12, 0, 0.00048828125), (0, 0, 1.0)]
    {
        let items = repeated(&[(gained, 1.0, 1.0), (lost, -1.0, 1.0), (5, 0.0, 1.0)]);
        assert_all_near([paired(&items, Outcomes::Single).unwrap().p.unwrap()], [expected]);
    }
}

#[test]
fn numbers_that_t_cannot_be_trusted_on_are_cautioned() {
    let caution = |entries: &[_]| paired(&repeated(entries), Outcomes::Numbers).unwrap().estimate.caution;
    assert_eq!(caution(&[(15, 1.0, 1.0), (14, 2.0, 1.0), (1, 90.0, 1.0)]), Some(Caution::Skewed));
    assert_eq!(caution(&[(30, 0.1, 1.0)]), Some(Caution::NoSpread));
    assert_eq!(caution(&[(15, 1.0, 1.0), (14, 2.0, 1.0)]), None);
}

#[test]
fn a_trial_of_unequal_families_rests_on_clubsandwichs_variance_and_freedom() {
    let group = |families: &[[u64; 4]]| -> Vec<Family> {
        let tally = |correct, total| Tally { correct, total };
        families.iter().map(|&[a, b, c, d]| Family { pre: tally(a, b), post: tally(c, d) }).collect()
    };
    let treated = group(&[[1, 10, 9, 10], [2, 8, 3, 8], [0, 5, 4, 6]]);
    let control = group(&[[5, 10, 5, 10], [6, 10, 7, 10], [3, 4, 2, 4], [1, 2, 2, 3], [4, 9, 4, 9]]);
    for (group, expected) in
        [(&treated, [0.05111589378684, 1.87524658995345]), (&control, [0.001952659701908, 3.168887467558545])]
    {
        let spread = did::spread_of_change(group, 1.0);
        assert_all_near([spread.variance, spread.freedom], expected);
    }
    let trial = Trial::new(treated, control).unwrap();
    assert_all_near(ends(trial.welch()), [-0.4585319030573, 1.5055988457764]);
    assert_all_near(ends(trial.score_interval()), [-72.27021886081, 139.72949369195]);
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn any_rows_give_an_interval_around_their_estimate(
        rows in proptest::collection::vec((0..2_u8, -4..5_i32, proptest::option::of(0..4_u32)), 1..14)
    ) {
        let row = |&(value, power, family): &(u8, i32, _)| {
            Observation { value: value.into(), weight: 10_f64.powi(power), family }
        };
        let rows: Vec<Observation> = rows.iter().map(row).collect();
        let difference = paired(&rows, Outcomes::Repeated).unwrap().estimate;
        for (estimate, least) in [(rate(&rows).unwrap(), 0.0), (difference, -1.0)] {
            if let Some(Interval { low, high }) = estimate.interval {
                let order = [least, low, estimate.value, high, 1.0];
                assert!(order.is_sorted() && low < high, "{estimate:?}");
            }
        }
    }
}
