//! jq's operators.

use std::{
    ops::{Add, Div, Mul, Neg, Rem, Sub},
    rc::Rc,
};

use jaq_core::ops::Math;
use jaq_std::ValT;

use super::{
    fuel::{burn, burn_bytes},
    value::{Error, Map, Nest, Val},
};
use crate::{exact::Exact, number::DIGITS_MAX};

type Calculated = Result<Val, Error>;

/// What every operator does with two numbers, and with operands that it has no other rule for.
#[inline]
fn calculate(left: Val, operator: Math, right: Val) -> Calculated {
    let (Val::Number(one), Val::Number(two)) = (&left, &right) else {
        return match left.as_f64().zip(right.as_f64()) {
            Some((one, two)) => Ok(operator.run(one, two).into()),
            None => Err(Error::math(left, operator, right)),
        };
    };
    burn(1 + one.weight() + two.weight());
    let result = match operator {
        Math::Add => one.plus(two),
        Math::Sub => one.plus(&two.negated()),
        Math::Mul => one.times(two),
        Math::Div | Math::Rem if *two == Exact::from(0) => {
            return Err(Error::str(format_args!("cannot divide {one} by zero")));
        }
        Math::Div => {
            burn(100);
            one.divided_by(two)
        }
        Math::Rem => one.remainder(two),
    };
    result
        .map(Val::Number)
        .ok_or_else(|| Error::str(format_args!("a result has more than the limit of {DIGITS_MAX} digits")))
}

fn merge(into: &mut Rc<Nest<Map>>, from: &Nest<Map>, is_deep: bool) {
    let into = Rc::make_mut(into);
    for (key, value) in &from.items {
        let merged = match (into.items.get(key), value) {
            (Some(Val::Object(old)), Val::Object(new)) if is_deep => {
                let mut merged = old.clone();
                merge(&mut merged, new, true);
                Val::Object(merged)
            }
            _ => value.clone(),
        };
        into.admit(&merged);
        into.items.insert(key.clone(), merged);
    }
}

impl Add for Val {
    type Output = Calculated;

    fn add(self, other: Self) -> Calculated {
        Ok(match (self, other) {
            (Self::Null, value) | (value, Self::Null) => value,
            (Self::Text(mut text), Self::Text(more)) => {
                burn_bytes(more.len() + if Rc::strong_count(&text) > 1 { text.len() } else { 0 });
                Rc::make_mut(&mut text).push_str(&more);
                Self::Text(text)
            }
            (Self::Array(mut array), Self::Array(more)) => {
                let own = Rc::make_mut(&mut array);
                more.items.iter().for_each(|item| own.admit(item));
                own.items.extend_from_slice(&more.items);
                Self::Array(array)
            }
            (Self::Object(mut object), Self::Object(more)) => {
                merge(&mut object, &more, false);
                Self::Object(object)
            }
            (left, right) => return calculate(left, Math::Add, right),
        })
    }
}

impl Sub for Val {
    type Output = Calculated;

    fn sub(self, other: Self) -> Calculated {
        match (self, other) {
            (Self::Array(array), Self::Array(unwanted)) => {
                Ok(array.items.iter().filter(|item| !unwanted.items.contains(item)).cloned().collect())
            }
            (left, right) => calculate(left, Math::Sub, right),
        }
    }
}

impl Mul for Val {
    type Output = Calculated;

    fn mul(self, other: Self) -> Calculated {
        match (self, other) {
            (Self::Text(text), count) | (count, Self::Text(text)) if let Some(count) = count.as_isize() => {
                let Ok(count) = usize::try_from(count) else { return Ok(Self::Null) };
                burn_bytes(text.len().saturating_mul(count));
                Ok(Self::Text(Rc::new(text.repeat(count))))
            }
            (Self::Object(mut object), Self::Object(more)) => {
                merge(&mut object, &more, true);
                Ok(Self::Object(object))
            }
            (left, right) => calculate(left, Math::Mul, right),
        }
    }
}

impl Div for Val {
    type Output = Calculated;

    fn div(self, other: Self) -> Calculated {
        match (self, other) {
            (Self::Text(text), Self::Text(separator)) if separator.is_empty() || text.is_empty() => {
                Ok(text.chars().map(|letter| Self::from(letter.to_string())).collect())
            }
            (Self::Text(text), Self::Text(separator)) => {
                Ok(text.split(&**separator).map(|part| Self::from(part.to_owned())).collect())
            }
            (left, right) => calculate(left, Math::Div, right),
        }
    }
}

impl Rem for Val {
    type Output = Calculated;

    fn rem(self, other: Self) -> Calculated {
        calculate(self, Math::Rem, other)
    }
}

impl Neg for Val {
    type Output = Calculated;

    fn neg(self) -> Calculated {
        match self {
            Self::Number(number) => {
                burn(number.weight());
                Ok(Self::Number(number.negated()))
            }
            Self::Float(float) => Ok(Self::Float(-float)),
            _ => Err(Error::typ(self, "number")),
        }
    }
}
