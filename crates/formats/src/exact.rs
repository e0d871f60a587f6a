//! Decimal arithmetic that never rounds. A sum keeps the places of its longer term, so `0.1` ten times is `1.0`.

use std::{cmp::Ordering, fmt, rc::Rc};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use crate::number::{DIGITS_MAX, Decimal};

/// The most places of a number that is held without allocating.
const SCALE_MAX: u8 = 18;

/// The most digits of a quotient that is looked for exactly, beyond those of the dividend.
const QUOTIENT_DIGITS_MAX: u64 = 40;

/// A decimal number within [`DIGITS_MAX`]. An operation whose result would be beyond that gives `None`.
#[derive(Clone, Debug)]
pub struct Exact(Repr);

#[derive(Clone, Debug)]
enum Repr {
    /// `units / 10^scale`.
    Small {
        units: i64,
        scale: u8,
    },
    Big(Rc<BigDecimal>),
}

impl From<i64> for Exact {
    fn from(units: i64) -> Self {
        Self(Repr::Small { units, scale: 0 })
    }
}

impl Exact {
    /// Reads any spelling that [`Decimal::parse`] does.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let number = Decimal::parse(text)?;
        if number.exponent != 0 || number.whole.len() + number.fraction.len() > usize::from(SCALE_MAX) {
            return Self::from_big(number.to_json().parse().ok()?);
        }
        let units = number.digits().fold(0, |units, digit| units * 10 + i64::from(digit));
        Some(Self(Repr::Small {
            units: if number.negative { -units } else { units },
            scale: number.fraction.len() as u8,
        }))
    }

    /// The shortest decimal that reads back as this float, if it is finite.
    pub fn from_float(float: f64) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    fn from_big(number: BigDecimal) -> Option<Self> {
        let scale = number.fractional_digit_count();
        if scale > DIGITS_MAX || number.digits() as i64 - scale > DIGITS_MAX {
            return None;
        }
        let number = if scale < 0 { number.with_scale(0) } else { number };
        let (units, scale) = number.as_bigint_and_scale();
        Some(Self(match units.to_i64().filter(|_| scale <= SCALE_MAX.into()) {
            Some(units) => Repr::Small { units, scale: scale as u8 },
            None => Repr::Big(Rc::new(number)),
        }))
    }

    fn big(&self) -> BigDecimal {
        match &self.0 {
            Repr::Small { units, scale } => BigDecimal::new((*units).into(), (*scale).into()),
            Repr::Big(number) => (**number).clone(),
        }
    }

    /// Both in units of the finer scale, if both are small.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(i128, i128, u8)> {
        let (Repr::Small { units: one, scale: first }, Repr::Small { units: two, scale: second }) =
            (&self.0, &other.0)
        else {
            return None;
        };
        let scale = *first.max(second);
        let align = |units: i64, own: u8| i128::from(units) * i128::from(10_i64.pow((scale - own).into()));
        Some((align(*one, *first), align(*two, *second), scale))
    }

    #[inline]
    fn from_units(units: i128, scale: u8) -> Option<Self> {
        match i64::try_from(units) {
            Ok(units) if scale <= SCALE_MAX => Some(Self(Repr::Small { units, scale })),
            _ => Self::from_big(BigDecimal::new(units.into(), scale.into())),
        }
    }

    /// How many digits it has, if they are many: a measure of the work that it takes.
    pub fn weight(&self) -> u64 {
        if let Repr::Big(number) = &self.0 {
            number.as_bigint_and_scale().0.bits() / 3 + number.fractional_digit_count().unsigned_abs()
        } else {
            0
        }
    }

    /// The sum.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        if let Some((one, two, scale)) = self.aligned(other) {
            return Self::from_units(one + two, scale);
        }
        let (one, two) = (self.big(), other.big());
        let scale = one.fractional_digit_count().max(two.fractional_digit_count());
        Self::from_big((one + two).with_scale(scale))
    }

    /// With the other sign.
    pub fn negated(&self) -> Self {
        match self.0 {
            Repr::Small { units, scale } if units != i64::MIN => Self(Repr::Small { units: -units, scale }),
            _ => Self(Repr::Big(Rc::new(-self.big()))),
        }
    }

    /// The product, with the places of both factors.
    pub fn times(&self, other: &Self) -> Option<Self> {
        if let (Repr::Small { units: one, scale: first }, Repr::Small { units: two, scale: second }) =
            (&self.0, &other.0)
        {
            return Self::from_units(i128::from(*one) * i128::from(*two), first + second);
        }
        let ((one, first), (two, second)) =
            (self.big().into_bigint_and_scale(), other.big().into_bigint_and_scale());
        Self::from_big(BigDecimal::new(one * two, first + second))
    }

    /// The quotient: exact if it ends, as `1 / 8` does, and otherwise as near as a float gets.
    pub fn divided_by(&self, other: &Self) -> Option<Self> {
        let (dividend, divisor) = (self.big(), Some(other.big()).filter(|divisor| !divisor.is_zero())?);
        let quotient = &dividend / &divisor;
        let short = quotient.with_prec(dividend.digits() + QUOTIENT_DIGITS_MAX).normalized();
        if &short * &divisor == dividend {
            Self::from_big(short)
        } else {
            Self::from_float(quotient.to_f64()?)
        }
    }

    /// The remainder, with the sign of `self`.
    pub fn remainder(&self, other: &Self) -> Option<Self> {
        match self.aligned(other) {
            Some((one, two, scale)) => Self::from_units(one.checked_rem(two)?, scale),
            None => Self::from_big(self.big() % Some(other.big()).filter(|divisor| !divisor.is_zero())?),
        }
    }

    pub(crate) fn rounded(&self, mode: RoundingMode) -> Option<Self> {
        Self::from_big(self.big().with_scale_round(0, mode))
    }

    /// The number, if it is whole and fits.
    pub fn to_i64(&self) -> Option<i64> {
        match &self.0 {
            Repr::Small { units, scale } => {
                Some(10_i64.pow((*scale).into())).filter(|one| units % one == 0).map(|one| units / one)
            }
            Repr::Big(number) => number.to_i64().filter(|_| number.is_integer()),
        }
    }

    /// The nearest float.
    pub fn to_float(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }
}

impl Ord for Exact {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or_else(|| self.big().cmp(&other.big()), |(one, two, _)| one.cmp(&two))
    }
}

impl PartialOrd for Exact {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Exact {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Exact {}

/// In JSON's grammar, without an exponent.
impl fmt::Display for Exact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (units, scale) = match &self.0 {
            Repr::Small { units, scale } => (*units, usize::from(*scale)),
            Repr::Big(number) => return formatter.write_str(&number.to_plain_string()),
        };
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(units.unsigned_abs());
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        let (sign, whole, point) = (
            if units < 0 { "-" } else { "" },
            if whole.is_empty() { "0" } else { whole },
            if scale > 0 { "." } else { "" },
        );
        [sign, whole, point, &"000000000000000000"[..scale - fraction.len()], fraction]
            .iter()
            .try_for_each(|part| formatter.write_str(part))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn exact(text: &str) -> Exact {
        Exact::parse(text).unwrap()
    }

    #[test]
    fn a_tenth_added_a_million_times_is_exact() {
        let sum = (0..1_000_000).fold(Exact::from(0), |sum, _| sum.plus(&exact("0.1")).unwrap());
        assert_eq!(sum.to_string(), "100000.0");
    }

    #[test]
    fn a_quotient_is_exact_if_it_ends() {
        let cases = [
            ("1", "8", "0.125"),
            ("1999", "100", "19.99"),
            ("100", "1", "100"),
            ("1", "3", "0.3333333333333333"),
            ("123456789012345678901234567890", "10", "12345678901234567890123456789"),
        ];
        for (dividend, divisor, quotient) in cases {
            assert_eq!(exact(dividend).divided_by(&exact(divisor)).unwrap().to_string(), quotient);
        }
        assert!(
            exact("1").divided_by(&exact("0.0")).is_none()
                && exact("1e16000").times(&exact("1e16000")).is_none()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2_000) })]

        #[test]
        fn small_and_big_numbers_agree_with_bigdecimal(texts in ["-?[0-9]{1,20}(\\.[0-9]{1,19})?(e-?[0-9])?", "-?[0-9]{1,10}(\\.[0-9]{1,9})?"]) {
            let ([one, two], [first, second]) = (texts.each_ref().map(|text| exact(text)), texts.map(|text| text.parse::<BigDecimal>().unwrap()));
            let back = |result: Option<Exact>| result.unwrap().to_string().parse::<BigDecimal>().unwrap();
            prop_assert_eq!(back(one.plus(&two.negated())), &first - &second);
            prop_assert_eq!(back(one.times(&two)), &first * &second);
            prop_assert_eq!(one.cmp(&two), first.cmp(&second));
        }
    }
}
