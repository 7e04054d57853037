//! A call's two time budgets: one runs while the tool works, the other while it waits for an answer.

use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Clock {
    is_paused: bool,
    deadline: Instant,
    /// What is left of the budget that is not running.
    banked: Duration,
}

impl Clock {
    pub(super) fn start(working: Duration, waiting: Duration, now: Instant) -> Clock {
        Clock { is_paused: false, deadline: now + working, banked: waiting }
    }

    pub(super) fn set_paused(&mut self, is_paused: bool, now: Instant) {
        if is_paused != self.is_paused {
            let left = self.deadline.saturating_duration_since(now);
            *self = Clock { is_paused, deadline: now + self.banked, banked: left };
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_does_not_count_against_working() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut clock = Clock::start(Duration::from_secs(10), Duration::from_secs(100), start);
        clock.set_paused(true, at(4));
        clock.set_paused(true, at(5));
        assert_eq!(clock.deadline(), at(104));
        clock.set_paused(false, at(64));
        assert_eq!(clock.deadline(), at(70));
        clock.set_paused(true, at(65));
        assert_eq!(clock.deadline(), at(105));
    }
}
