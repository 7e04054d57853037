//! The latest of a series, for readers that come back for more and never hold up the writer.

use std::collections::VecDeque;

pub(crate) struct Recent<T> {
    /// Each with its number and its weight.
    items: VecDeque<(u64, usize, T)>,
    room: usize,
    weight: usize,
}

impl<T> Recent<T> {
    /// The oldest go when the weights add up to more than `room`.
    pub(crate) const fn new(room: usize) -> Recent<T> {
        Recent { items: VecDeque::new(), room, weight: 0 }
    }

    /// Numbers must rise.
    pub(crate) fn push(&mut self, number: u64, weight: usize, item: T) {
        self.weight += weight;
        while self.weight > self.room
            && let Some((_, old, _)) = self.items.pop_front()
        {
            self.weight -= old;
        }
        self.items.push_back((number, weight, item));
    }

    pub(crate) fn after(&self, number: u64) -> impl Iterator<Item = (u64, &T)> {
        let seen = self.items.partition_point(|(own, ..)| *own <= number);
        self.items.range(seen..).map(|(number, _, item)| (*number, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    proptest! {
        #![proptest_config(cases(256))]

        #[test]
        fn it_keeps_the_longest_tail_that_fits(weights in some(1..10_usize, 20), seen in 0..20_u64) {
            let mut recent = Recent::new(20);
            (1..).zip(&weights).for_each(|(number, &weight)| recent.push(number, weight, ()));
            let fits = |number: &u64| weights[*number as usize - 1..].iter().sum::<usize>() <= 20;
            let expected: Vec<_> = (seen + 1..=weights.len() as u64).filter(fits).collect();
            prop_assert_eq!(Vec::from_iter(recent.after(seen).map(|(number, ())| number)), expected);
        }
    }
}
