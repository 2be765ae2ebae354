//! The functions of expressions. Angles are in degrees.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Abs,
    Min,
    Max,
    Clamp,
    Round,
    Floor,
    Ceil,
    Sqrt,
    Hypot,
    Sin,
    Cos,
    Atan2,
    Wrap180,
}

/// How a function is called.
pub(super) struct Signature {
    pub(super) function: Function,
    pub(super) usage: &'static str,
    pub(super) arguments: RangeInclusive<usize>,
}

impl Signature {
    pub(super) fn of(name: &str) -> Option<Self> {
        let (function, usage, arguments) = match name {
            "abs" => (Function::Abs, "abs(x)", 1..=1),
            "min" => (Function::Min, "min(a, b, ...)", 2..=usize::MAX),
            "max" => (Function::Max, "max(a, b, ...)", 2..=usize::MAX),
            "clamp" => (Function::Clamp, "clamp(x, low, high)", 3..=3),
            "round" => (Function::Round, "round(x)` or `round(x, decimals)", 1..=2),
            "floor" => (Function::Floor, "floor(x)", 1..=1),
            "ceil" => (Function::Ceil, "ceil(x)", 1..=1),
            "sqrt" => (Function::Sqrt, "sqrt(x)", 1..=1),
            "hypot" => (Function::Hypot, "hypot(x, y, ...)", 2..=usize::MAX),
            "sin" => (Function::Sin, "sin(degrees)", 1..=1),
            "cos" => (Function::Cos, "cos(degrees)", 1..=1),
            "atan2" => (Function::Atan2, "atan2(y, x)", 2..=2),
            "wrap180" => (Function::Wrap180, "wrap180(degrees)", 1..=1),
            _ => return None,
        };
        Some(Self { function, usage, arguments })
    }
}

impl Function {
    /// The result is NaN where the function has none.
    pub(super) fn apply(self, arguments: &[f64]) -> f64 {
        match (self, arguments) {
            (Self::Abs, [x]) => x.abs(),
            (Self::Min, [first, rest @ ..]) => rest.iter().copied().fold(*first, f64::min),
            (Self::Max, [first, rest @ ..]) => rest.iter().copied().fold(*first, f64::max),
            (Self::Clamp, [x, low, high]) if low <= high => x.clamp(*low, *high),
            (Self::Round, [x]) => x.round(),
            (Self::Round, [x, decimals]) => {
                let scale = 10_f64.powi(*decimals as i32);
                (x * scale).round() / scale
            }
            (Self::Floor, [x]) => x.floor(),
            (Self::Ceil, [x]) => x.ceil(),
            (Self::Sqrt, [x]) => x.sqrt(),
            (Self::Hypot, sides) => sides.iter().copied().fold(0.0, f64::hypot),
            (Self::Sin, [degrees]) => sin(*degrees),
            (Self::Cos, [degrees]) => sin(90.0 - wrap180(*degrees).abs()),
            (Self::Atan2, [y, x]) => y.atan2(*x).to_degrees(),
            (Self::Wrap180, [degrees]) => wrap180(*degrees),
            _ => f64::NAN,
        }
    }
}

/// Folds the angle into a quarter turn first, so that `sin(180)` is 0 and not 1.2e-16.
fn sin(degrees: f64) -> f64 {
    let angle = wrap180(degrees);
    let acute = angle.abs().min(180.0 - angle.abs());
    if acute == 30.0 { 0.5 } else { acute.to_radians().sin() }.copysign(angle)
}

/// The same direction, above -180 and up to 180.
fn wrap180(degrees: f64) -> f64 {
    match degrees % 360.0 {
        angle if angle > 180.0 => angle - 360.0,
        angle if angle <= -180.0 => angle + 360.0,
        angle => angle,
    }
}
