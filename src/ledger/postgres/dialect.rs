//! The few differences between the ledger's SQL and values, and PostgreSQL's.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::ledger::store::{Cell, Param};

/// PostgreSQL's text cannot hold NUL, so this and a digit stand for it, and for this.
const ESCAPE: char = '\u{1}';

/// Text is ordered by its bytes, as in SQLite.
pub(super) fn migration(sql: &str) -> String {
    sql.replace("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY")
        .replace(" INTEGER", " BIGINT")
        .replace(" TEXT", r#" TEXT COLLATE "C""#)
        .replace(") STRICT;", ");")
}

/// No statement has a question mark but in its parameters.
pub(super) fn statement(sql: &str) -> String {
    sql.replace('?', "$")
}

pub(super) fn typed<'a>(param: &'a Param<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match param {
        Param::Null => (param, Type::UNKNOWN),
        Param::Number(_) => (param, Type::INT8),
        Param::Text(_) => (param, Type::TEXT),
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match *self {
            Param::Null => Ok(IsNull::Yes),
            Param::Number(number) => number.to_sql(kind, out),
            Param::Text(text) => escaped(text).to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) fn cell(row: &tokio_postgres::Row, at: usize) -> Cell {
    match (row.try_get(at), row.try_get(at)) {
        (Ok(Some(number)), _) => Cell::Number(number),
        (_, Ok(Some(text))) => Cell::Text(unescaped(text)),
        _ => Cell::Null,
    }
}

fn escaped(text: &str) -> Cow<'_, str> {
    if memchr::memchr2(0, 1, text.as_bytes()).is_none() {
        return text.into();
    }
    text.replace(ESCAPE, "\u{1}1").replace('\0', "\u{1}0").into()
}

fn unescaped(text: String) -> String {
    if text.contains(ESCAPE) { text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    #[test]
    fn any_text_reads_back_and_is_stored_without_nul() {
        proptest!(cases(256), |(text in "[\\x00\\x0101a]{0,12}")| {
            prop_assert!(!escaped(&text).contains('\0'));
            prop_assert_eq!(unescaped(escaped(&text).into_owned()), text);
        });
    }
}
