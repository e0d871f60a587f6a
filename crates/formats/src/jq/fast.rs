//! Common programs, run straight on a record's fields: any number of `select`s, then perhaps an object.
//!
//! Only the fields that a program touches are parsed. The operators are the interpreter's own, and a record
//! on which one fails is handed to the interpreter, so both paths give the same records and the same errors.

use jaq_core::{
    ValT,
    load::{
        lex::StrPart,
        parse::{BinaryOp, Term},
    },
    ops::{Cmp, Math},
    path::{Opt, Part},
};
use semel_core::{Record, Shape, Value};

use super::value::Val;
use crate::write::typed;

#[derive(Debug, Default)]
pub struct FastPath {
    /// The fields that it touches.
    fields: Vec<String>,
    conditions: Vec<Expression>,
    /// `None` passes the record on.
    pub object: Option<Vec<(String, Expression)>>,
}

#[derive(Debug)]
pub enum Expression {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    /// By its index among the fields that are touched.
    Field(usize),
    Index(Box<[Self; 2]>),
    Math(Math, Box<[Self; 2]>),
    Compare(Cmp, Box<[Self; 2]>),
    Alternative(Box<[Self; 2]>),
    /// Also `and`, `or` and `not`.
    If(Box<[Self; 3]>),
    Negative(Box<Self>),
}

/// A value that is parsed only if something needs it to be.
pub enum Operand<'a> {
    Raw(Value<'a>),
    Parsed(Val),
}

impl Operand<'_> {
    #[inline]
    fn parse(self) -> Option<Val> {
        match self {
            Self::Raw(value) => Val::of(value).ok(),
            Self::Parsed(value) => Some(value),
        }
    }

    #[inline]
    fn is_true(&self) -> bool {
        match self {
            Self::Raw(value) => !matches!(value, Value::Null | Value::Bool(false)),
            Self::Parsed(value) => value.as_bool(),
        }
    }
}

/// For each field that is touched, its index in a shape.
pub type Slots = Vec<Option<usize>>;

impl FastPath {
    /// `None` if the program is not of this kind.
    pub fn plan(term: &Term<&str>) -> Option<Self> {
        let mut plan = Self::default();
        plan.add_stage(term).map(|()| plan)
    }

    fn add_stage(&mut self, term: &Term<&str>) -> Option<()> {
        match term {
            Term::Id => {}
            _ if self.object.is_some() => return None,
            Term::BinOp(first, BinaryOp::Pipe(None), second) => {
                return self.add_stage(first).and_then(|()| self.add_stage(second));
            }
            Term::Call("select", arguments) if let [condition] = &arguments[..] => {
                let condition = self.expression(condition)?;
                self.conditions.push(condition);
            }
            Term::Obj(members) => {
                let mut object: Vec<(String, Expression)> = Vec::new();
                for (key, value) in members {
                    let key =
                        constant_text(key).filter(|key| object.iter().all(|(earlier, _)| earlier != key))?;
                    let value = match value {
                        Some(value) => self.expression(value)?,
                        None => self.field(&key),
                    };
                    object.push((key, value));
                }
                self.object = Some(object);
            }
            _ => return None,
        }
        Some(())
    }

    fn field(&mut self, name: &str) -> Expression {
        Expression::Field(self.fields.iter().position(|field| field == name).unwrap_or_else(|| {
            self.fields.push(name.to_owned());
            self.fields.len() - 1
        }))
    }

    fn expression(&mut self, term: &Term<&str>) -> Option<Expression> {
        use Expression as E;
        let choose = |test, then, other| E::If(Box::new([test, then, other]));
        let truth = |test| choose(test, E::Bool(true), E::Bool(false));
        Some(match term {
            Term::Num(text) => E::Number(crate::exact::Exact::parse(text)?.to_string()),
            Term::Str(..) => E::Text(constant_text(term)?),
            Term::Call("null", arguments) if arguments.is_empty() => E::Null,
            Term::Call(name @ ("true" | "false"), arguments) if arguments.is_empty() => {
                E::Bool(*name == "true")
            }
            Term::Neg(inner) => E::Negative(Box::new(self.expression(inner)?)),
            Term::Path(head, path)
                if let (Term::Id, [(Part::Index(first), Opt::Essential), rest @ ..]) =
                    (&**head, &path.0[..]) =>
            {
                let field = self.field(&constant_text(first)?);
                rest.iter().try_fold(field, |whole, part| match part {
                    (Part::Index(index), Opt::Essential) => {
                        Some(E::Index(Box::new([whole, self.expression(index)?])))
                    }
                    _ => None,
                })?
            }
            Term::IfThenElse(branches, Some(other)) if branches.len() <= 16 => {
                let other = self.expression(other)?;
                branches.iter().try_rfold(other, |other, (test, then)| {
                    Some(choose(self.expression(test)?, self.expression(then)?, other))
                })?
            }
            Term::BinOp(left, BinaryOp::Pipe(None), right) if matches!(&**right, Term::Call("not", arguments) if arguments.is_empty()) => {
                choose(self.expression(left)?, E::Bool(false), E::Bool(true))
            }
            Term::BinOp(left, operator, right) => {
                match (self.expression(left)?, operator, self.expression(right)?) {
                    (left, BinaryOp::Math(operator), right) => E::Math(*operator, Box::new([left, right])),
                    (left, BinaryOp::Cmp(operator), right) => E::Compare(*operator, Box::new([left, right])),
                    (left, BinaryOp::Alt, right) => E::Alternative(Box::new([left, right])),
                    (left, BinaryOp::And, right) => choose(left, truth(right), E::Bool(false)),
                    (left, BinaryOp::Or, right) => choose(left, E::Bool(true), truth(right)),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    pub fn slots(&self, shape: &Shape) -> Slots {
        self.fields.iter().map(|name| shape.iter().position(|field| field.name == *name)).collect()
    }

    /// Whether the record passes every `select`. `None` if that fails.
    #[inline]
    pub fn selects(&self, record: Record<'_>, slots: &Slots) -> Option<bool> {
        self.conditions
            .iter()
            .try_fold(true, |passes, condition| Some(passes && condition.evaluate(record, slots)?.is_true()))
    }
}

fn constant_text(term: &Term<&str>) -> Option<String> {
    let Term::Str(None, parts) = term else { return None };
    parts.iter().try_fold(String::new(), |mut text, part| {
        match part {
            StrPart::Str(part) => text.push_str(part),
            StrPart::Char(letter) => text.push(*letter),
            StrPart::Term(_) => return None,
        }
        Some(text)
    })
}

impl Expression {
    /// `None` if it fails.
    pub fn evaluate<'a>(&'a self, record: Record<'a>, slots: &Slots) -> Option<Operand<'a>> {
        let operand = |expression: &'a Self| expression.evaluate(record, slots);
        let parsed = |expression: &'a Self| operand(expression)?.parse();
        Some(match self {
            Self::Null => Operand::Raw(Value::Null),
            Self::Bool(truth) => Operand::Raw(Value::Bool(*truth)),
            Self::Number(text) => Operand::Raw(Value::Number(text)),
            Self::Text(text) => Operand::Raw(Value::Text(text)),
            Self::Field(field) => {
                Operand::Raw(slots[*field].map_or(Value::Null, |index| typed(record.value(index))))
            }
            Self::Index(parts) => Operand::Parsed(parsed(&parts[0])?.index(&parsed(&parts[1])?).ok()?),
            Self::Math(operator, parts) => {
                Operand::Parsed(operator.run(parsed(&parts[0])?, parsed(&parts[1])?).ok()?)
            }
            Self::Negative(inner) => Operand::Parsed((-parsed(inner)?).ok()?),
            Self::Compare(operator, parts) => {
                Operand::Raw(Value::Bool(match (operand(&parts[0])?, operand(&parts[1])?) {
                    (Operand::Raw(Value::Text(left)), Operand::Raw(Value::Text(right))) => {
                        operator.run(&left, &right)
                    }
                    (left, right) => operator.run(&left.parse()?, &right.parse()?),
                }))
            }
            Self::Alternative(parts) => {
                Some(operand(&parts[0])?).filter(Operand::is_true).or_else(|| operand(&parts[1]))?
            }
            Self::If(parts) => operand(&parts[if operand(&parts[0])?.is_true() { 1 } else { 2 }])?,
        })
    }
}
