//! Figures as a Markdown table.

use crate::contenders::Contender;

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Seconds,
    Bytes,
    Calls,
    CallsPerSecond,
    BytesPerSecond,
}

pub(crate) struct Row {
    work: String,
    unit: Unit,
    ours: f64,
    peer: Option<(&'static str, f64)>,
}

impl Row {
    pub(crate) fn alone(work: &str, unit: Unit, ours: f64) -> Row {
        Row { work: work.into(), unit, ours, peer: None }
    }

    pub(crate) fn beside(self, peer: &'static str, figure: f64) -> Row {
        Row { peer: Some((peer, figure)), ..self }
    }

    /// One row for each of toolbay's peers in `field`.
    pub(crate) fn against(work: &str, unit: Unit, field: &[Contender], figures: &[f64]) -> Vec<Row> {
        let peers = field.iter().zip(figures).skip(1);
        peers.map(|(peer, &figure)| Row::alone(work, unit, figures[0]).beside(peer.name, figure)).collect()
    }
}

pub(crate) fn table(rows: &[Row]) -> String {
    let mut table = "| Work | toolbay | Peer | Peer's figure | Ratio |\n|---|--:|---|--:|--:|\n".to_owned();
    for Row { work, unit, ours, peer } in rows {
        let comparison = peer.map_or("| | |".to_owned(), |(name, theirs)| {
            format!("{name} | {} | {:.1}× |", unit.show(theirs), unit.advantage(*ours, theirs))
        });
        table += &format!("| {work} | {} | {comparison}\n", unit.show(*ours));
    }
    table
}

impl Unit {
    fn show(self, value: f64) -> String {
        const MIB: f64 = 1024.0 * 1024.0;
        match self {
            // A difference of two times, where noise exceeds it.
            Unit::Seconds if value < 0.0 => format!("-{}", self.show(-value)),
            Unit::Seconds if value < 0.01 => format!("{} µs", grouped(value * 1e6)),
            Unit::Seconds => format!("{} ms", grouped(value * 1e3)),
            Unit::Bytes => format!("{:.1} MiB", value / MIB),
            Unit::Calls => grouped(value),
            Unit::CallsPerSecond => format!("{}/s", grouped(value)),
            Unit::BytesPerSecond => format!("{} MiB/s", grouped(value / MIB)),
        }
    }

    /// Above 1 when toolbay is ahead.
    fn advantage(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Unit::Seconds | Unit::Bytes => theirs / ours,
            Unit::Calls | Unit::CallsPerSecond | Unit::BytesPerSecond => ours / theirs,
        }
    }
}

fn grouped(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}
