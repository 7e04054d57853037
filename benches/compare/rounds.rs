//! Repeats a measurement so that the machine's drift falls on every contender alike.

use std::time::{Duration, Instant};

use crate::Result;

const ROUNDS: usize = 7;
/// Turns are timed, not counted, since contenders differ by orders of magnitude.
pub(crate) const TURN: Duration = Duration::from_millis(500);

/// Each contender's median over the rounds. They take turns, and a different one leads each round.
pub(crate) fn interleave<T>(field: &mut [T], measure: impl FnMut(&mut T) -> Result<f64>) -> Result<Vec<f64>> {
    interleave_for(ROUNDS, field, measure)
}

pub(crate) fn interleave_for<T>(
    rounds: usize,
    field: &mut [T],
    mut measure: impl FnMut(&mut T) -> Result<f64>,
) -> Result<Vec<f64>> {
    for contender in field.iter_mut() {
        measure(contender)?; // The warm-up.
    }
    let mut samples = vec![Vec::new(); field.len()];
    for round in 0..rounds {
        for turn in 0..field.len() {
            let index = (round + turn) % field.len();
            samples[index].push(measure(&mut field[index])?);
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

pub(crate) fn median_time(turn: Duration, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < turn {
        let begun = Instant::now();
        work()?;
        samples.push(begun.elapsed().as_secs_f64());
    }
    Ok(median(samples))
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub(crate) fn worst(samples: impl IntoIterator<Item = f64>) -> f64 {
    samples.into_iter().fold(0.0, f64::max)
}
