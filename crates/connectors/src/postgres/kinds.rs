//! Column types, as far as it takes to send a value and to know that the server won't round or cut it.

use semel_core::ColumnType;
use tokio_postgres::types::{Oid, Type};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Integer {
        bytes: u8,
    },
    Float4,
    Float8,
    /// With its precision and scale, if it has them.
    Numeric(Option<(i64, i64)>),
    Money,
    Text {
        letters_max: Option<usize>,
    },
    Date,
    /// With or without a zone. Both are sent in UTC.
    Timestamp {
        places: u32,
    },
    /// Text of a fixed size in bytes.
    Name {
        bytes_max: usize,
    },
    /// A time of day with no zone.
    Time {
        places: u32,
    },
    /// A time of day with a zone, or an interval.
    Clock {
        places: u32,
    },
    Uuid,
    /// `parses_cells`: a CSV cell is a JSON document, and not a string.
    Json {
        is_jsonb: bool,
        parses_cells: bool,
    },
    Array(Box<Kind>),
    /// The server parses the text.
    Other,
}

/// What the modifier of a type with a length counts beside that length.
const HEADER: i32 = 4;

impl Kind {
    pub fn of(oid: Oid, modifier: i32) -> Self {
        let size = (modifier >= HEADER).then(|| modifier - HEADER);
        let places = u32::try_from(modifier).map_or(6, |modifier| (modifier & 0xffff).min(6));
        let Some(known) = Type::from_oid(oid) else { return Self::Other };
        match known {
            Type::BOOL => Self::Boolean,
            Type::INT2 => Self::Integer { bytes: 2 },
            Type::INT4 => Self::Integer { bytes: 4 },
            Type::INT8 => Self::Integer { bytes: 8 },
            Type::FLOAT4 => Self::Float4,
            Type::FLOAT8 => Self::Float8,
            // The scale is 11 bits with a sign.
            Type::NUMERIC => {
                Self::Numeric(size.map(|size| ((size >> 16).into(), (((size & 0x7ff) ^ 1024) - 1024).into())))
            }
            Type::MONEY => Self::Money,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR => {
                Self::Text { letters_max: size.map(|size| size as usize) }
            }
            Type::NAME => Self::Name { bytes_max: 63 },
            Type::CHAR => Self::Name { bytes_max: 1 },
            Type::DATE => Self::Date,
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Self::Timestamp { places },
            Type::TIME => Self::Time { places },
            Type::TIMETZ | Type::INTERVAL => Self::Clock { places },
            Type::UUID => Self::Uuid,
            Type::JSON | Type::JSONB => Self::Json { is_jsonb: known == Type::JSONB, parses_cells: true },
            _ => Self::Other,
        }
    }

    /// The type that we give a column, as `format_type` spells it, and its kind.
    pub fn ours(column: ColumnType) -> (&'static str, Self) {
        match column {
            ColumnType::Boolean => ("boolean", Self::Boolean),
            ColumnType::Integer => ("bigint", Self::Integer { bytes: 8 }),
            ColumnType::Decimal => ("numeric", Self::Numeric(None)),
            ColumnType::Date => ("date", Self::Date),
            ColumnType::Timestamp => ("timestamp without time zone", Self::Timestamp { places: 6 }),
            ColumnType::TimestampTz => ("timestamp with time zone", Self::Timestamp { places: 6 }),
            ColumnType::Undecided | ColumnType::Text => ("text", Self::Text { letters_max: None }),
            ColumnType::Json => ("jsonb", Self::Json { is_jsonb: true, parses_cells: false }),
        }
    }

    /// The type in which a value travels within an array, and that array's type. The server casts it from there.
    pub fn carrier(&self) -> (Type, Type) {
        match self {
            Self::Boolean => (Type::BOOL, Type::BOOL_ARRAY),
            Self::Integer { bytes: 2 } => (Type::INT2, Type::INT2_ARRAY),
            Self::Integer { bytes: 4 } => (Type::INT4, Type::INT4_ARRAY),
            Self::Integer { .. } => (Type::INT8, Type::INT8_ARRAY),
            Self::Float4 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
            Self::Float8 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
            Self::Numeric(_) => (Type::NUMERIC, Type::NUMERIC_ARRAY),
            Self::Date => (Type::DATE, Type::DATE_ARRAY),
            Self::Timestamp { .. } => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
            Self::Uuid => (Type::UUID, Type::UUID_ARRAY),
            Self::Json { is_jsonb: true, .. } => (Type::JSONB, Type::JSONB_ARRAY),
            _ => (Type::TEXT, Type::TEXT_ARRAY),
        }
    }

    /// Whether we can send it in binary, which spares the server its parsing.
    pub fn has_binary(&self) -> bool {
        !matches!(self, Self::Money | Self::Time { .. } | Self::Clock { .. } | Self::Array(_) | Self::Other)
    }
}
