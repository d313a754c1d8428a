//! Readers pay for a small slice before they read it, so the limit holds at the server.
//!
//! In any second the server sees the rate, one burst, and the slices in flight: 1.06 times the rate.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;

use crate::job::ThrottleSettings;

/// The limiter counts microseconds of the rate, since its own units round byte rates badly.
const CELL: Duration = Duration::from_micros(1);
const BURST_CELLS: NonZeroU32 = NonZeroU32::new(30_000).unwrap();
/// All readers' slices together are this part of a second.
const SLICES_PER_SECOND: u64 = 33;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Amount {
    pub rows: u64,
    pub bytes: u64,
}

struct Meter {
    rate: u64,
    measure: fn(&mut Amount) -> &mut u64,
    /// The lock makes payers take turns.
    limiter: Mutex<DefaultDirectRateLimiter>,
}

impl Meter {
    fn new(rate: u64, measure: fn(&mut Amount) -> &mut u64) -> Self {
        let limiter =
            RateLimiter::direct(Quota::with_period(CELL).expect("a cell is not empty").allow_burst(BURST_CELLS));
        // A new limiter is full.
        let _ = limiter.check_n(BURST_CELLS);
        Self { rate, measure, limiter: Mutex::new(limiter) }
    }

    /// Returns false if `go_on` did.
    fn pay(&self, units: u64, go_on: &impl Fn() -> bool) -> bool {
        let mut cells = (u128::from(units) * 1_000_000).div_ceil(self.rate.into());
        let limiter = self.limiter.lock();
        // Half a burst at a time leaves room for the cells that arrive during a late wake-up.
        while let Some(part) = NonZeroU32::new(cells.min(u128::from(BURST_CELLS.get() / 2)) as u32) {
            match limiter.check_n(part) {
                Ok(Err(not_yet)) if go_on() => std::thread::sleep(not_yet.wait_time_from(limiter.clock().now())),
                Ok(Err(_)) => return false,
                _ => cells -= u128::from(part.get()),
            }
        }
        true
    }
}

pub struct Throttle(Vec<Meter>);

impl Throttle {
    pub fn new(settings: ThrottleSettings) -> Self {
        let rows = settings.rows_per_second.map(|rate| Meter::new(rate, |amount| &mut amount.rows));
        let bytes = settings.bytes_per_second.map(|rate| Meter::new(rate.0, |amount| &mut amount.bytes));
        Self(rows.into_iter().chain(bytes).collect())
    }
}

/// One reader's credit or debt with each meter.
pub struct Account<'a>(Vec<(&'a Meter, i64)>);

impl<'a> Account<'a> {
    pub fn new(throttles: impl IntoIterator<Item = &'a Throttle>) -> Self {
        Self(throttles.into_iter().flat_map(|throttle| &throttle.0).map(|meter| (meter, 0)).collect())
    }

    /// Waits until a slice of `most` is paid for, and returns it. None if `go_on` said no.
    pub fn draw(&mut self, mut most: Amount, readers: usize, go_on: impl Fn() -> bool) -> Option<Amount> {
        for (meter, _) in &self.0 {
            let limit = (meter.measure)(&mut most);
            *limit = (meter.rate / SLICES_PER_SECOND / readers.max(1) as u64).clamp(1, *limit);
        }
        for (meter, balance) in &mut self.0 {
            let due = (*(meter.measure)(&mut most) as i64).saturating_sub(*balance).max(0);
            meter.pay(due as u64, &go_on).then_some(())?;
            *balance += due;
        }
        Some(most)
    }

    pub fn spend(&mut self, mut used: Amount) {
        for (meter, balance) in &mut self.0 {
            *balance = balance.saturating_sub_unsigned(*(meter.measure)(&mut used));
        }
    }
}
