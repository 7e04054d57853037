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
