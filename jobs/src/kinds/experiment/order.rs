//! The order of the arms.

use super::Arm;

/// Each call's arm and repeat. Every repeat has both arms side by side, and which goes first follows the Thue–Morse
/// sequence: CT TC TC CT. So a steady drift cancels over two repeats, and a curved one over four. An odd last repeat
/// has no partner, and `coin` decides it.
pub fn of_calls(repeats: u32, coin: bool) -> Vec<(Arm, u32)> {
    let pair = |repeat: u32| {
        let has_partner = repeat < repeats || repeats.is_multiple_of(2);
        let control_first = if has_partner { (repeat - 1).count_ones().is_multiple_of(2) } else { coin };
        let arms = if control_first { [Arm::Control, Arm::Treated] } else { [Arm::Treated, Arm::Control] };
        arms.map(|arm| (arm, repeat))
    };
    (1..=repeats).flat_map(pair).collect()
}
