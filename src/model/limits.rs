//! The fixed bounds on what a tool or client can make the host hold. docs/limits.md lists them.

use std::fmt;
use std::time::Duration;

pub(crate) const KIB: usize = 1024;
pub(crate) const MIB: usize = 1024 * KIB;

/// One frame from a tool, or one message from a client.
pub(crate) const MAX_MESSAGE: usize = 16 * MIB;
/// Chunk bytes that may be on their way in one stream.
pub(crate) const STREAM_WINDOW: usize = MIB;
/// The size at which a payload is better sent as a stream, and of each chunk of one.
pub(crate) const INLINE: usize = 256 * KIB;
/// A streamed result that has to be held in memory, for middleware or for `Call::reply`.
pub(crate) const MAX_WHOLE_RESULT: usize = 64 * MIB;
pub(crate) const MAX_JSON_DEPTH: usize = 512;
pub(crate) const MAX_SCHEMA: usize = MIB;
/// Unanswered input requests in one call.
pub(crate) const MAX_OPEN_INPUTS: usize = 64;
/// All of a pause's answers travel in one message.
pub(crate) const MAX_ANSWERS: usize = MAX_MESSAGE - 256 * KIB;
/// How often a call may run in all, if its process or its host keeps dying.
pub(crate) const MAX_RUNS: u32 = 3;
/// Calls that one server has running, queued or parked.
pub(crate) const MAX_CALLS: usize = 4096;
/// Calls that one process runs at once, if it states no number of its own.
pub(crate) const DEFAULT_CONCURRENCY: usize = 256;
/// One log message, or the message of one progress report.
pub(crate) const MAX_LOG: usize = 64 * KIB;

/// A client that reads nothing, or leaves a request unfinished, for this long is dropped.
pub(crate) const STALL: Duration = Duration::from_secs(60);

/// A byte count as people write it.
pub(crate) struct Size(pub(crate) u64);

impl Size {
    const UNITS: [(&str, u64); 3] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

    /// A whole number above zero with a unit, such as `512MiB`.
    pub(crate) fn parse(text: &str) -> Option<u64> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let decimal = [("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1000), ("B", 1), ("", 1)];
        let (_, factor) = Size::UNITS
            .into_iter()
            .chain(decimal)
            .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
        number.parse::<u64>().ok()?.checked_mul(factor).filter(|&bytes| bytes > 0)
    }

    pub(crate) fn of(bytes: usize) -> Size {
        Size(bytes as u64)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Size::UNITS.iter().find(|(_, unit)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((name, unit)) => write!(f, "{} {name}", self.0 / unit),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    proptest! {
        #![proptest_config(cases(256))]

        #[test]
        fn a_size_is_its_number_times_its_unit(
            (number, shift) in (any::<u64>(), 0..64),
            (unit, factor) in select(vec![("", 1), (" kb", 1000), ("KiB", 1 << 10), ("GB", 1_000_000_000)]),
        ) {
            let number: u64 = number >> shift;
            let bytes = u64::try_from(u128::from(number) * factor).ok().filter(|&bytes| bytes > 0);
            prop_assert_eq!(Size::parse(&format!("{number}{unit}")), bytes);
            prop_assert_eq!(Size::parse(&Size(bytes.unwrap_or(0)).to_string().replace("bytes", "B")), bytes);
        }
    }
}
