//! Kills a copy again and again, at random moments.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::process::{Program, Running, wait_until};

const ROUNDS_MAX: u32 = 50;

/// The longest pause between seeing progress and killing.
const PAUSE_MAX: Duration = Duration::from_millis(100);

/// Sends `kill -9` until enough kills have counted. One counts if it lands after new progress and before
/// the end.
///
/// A copy can outrun the test on a loaded machine, so the kills may take several rounds, each into a
/// fresh destination:
///
/// ```text
/// let mut kills = KillLoop::new(count(3, 30));
/// while kills.needs_another_round() {
///     // make a fresh destination
///     kills.run_to_end(&copy, total, || records_committed());
///     // check that each record is there once
/// }
/// ```
#[derive(Debug)]
pub struct KillLoop {
    wanted: u32,
    counted: u32,
    rounds: u32,
    random: fastrand::Rng,
}

impl KillLoop {
    /// A loop of `wanted` kills. Its seed is printed, and `SEMEL_SEED` sets it.
    pub fn new(wanted: u32) -> Self {
        let given = std::env::var("SEMEL_SEED").map(|seed| seed.parse().expect("SEMEL_SEED is a number"));
        let seed = given.unwrap_or_else(|_| fastrand::u64(..));
        eprintln!("killing with SEMEL_SEED={seed}");
        Self { wanted, counted: 0, rounds: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// False once all kills have counted. It panics if they never do.
    #[track_caller]
    pub fn needs_another_round(&mut self) -> bool {
        let Self { wanted, counted, rounds, .. } = *self;
        eprintln!("{counted} of {wanted} kills counted in {rounds} rounds");
        assert!(
            counted >= wanted || rounds < ROUNDS_MAX,
            "too few kills landed between progress and the end"
        );
        self.rounds += 1;
        counted < wanted
    }

    /// Starts and kills `copy` until one run ends by itself, which must be with status 0 and `total`
    /// records committed. `committed` reads that count from the destination, also while the copy runs.
    #[track_caller]
    pub fn run_to_end(&mut self, copy: &Program, total: u64, mut committed: impl FnMut() -> u64) {
        let mut before = committed();
        while self.counted < self.wanted && before < total {
            let share = (total - before) / u64::from(self.wanted - self.counted + 1);
            let goal = before + self.random.u64(1..=share.max(1));
            let mut running = copy.spawn();
            let pace = watch(&mut running, before, goal, &mut committed);
            thread::sleep(pace.commit.min(PAUSE_MAX).mul_f64(self.random.f64()));
            let was_killed = kill(running);
            let after = committed();
            assert!(after >= before, "a kill took the count from {before} back to {after}");
            assert!(was_killed || after == total, "a run ended by itself with {after} of {total} committed");
            self.counted += u32::from(was_killed && before < after && after < total);

            // These don't count, but a crash during recovery must be as harmless as any other.
            if self.random.u8(..4) == 0 {
                let running = copy.spawn();
                thread::sleep(pace.start.mul_f64(self.random.f64()));
                kill(running);
            }
            before = committed();
        }
        copy.run().assert_exit(0);
        assert_eq!(committed(), total, "records committed at the end");
    }
}

/// How long a run took to make its first commit, and its latest.
#[derive(Default)]
struct Pace {
    start: Duration,
    commit: Duration,
}

/// Waits until `goal` records are committed, or the process ends.
#[track_caller]
fn watch(running: &mut Running, before: u64, goal: u64, committed: &mut impl FnMut() -> u64) -> Pace {
    let (mut pace, mut seen, mut seen_at) = (Pace::default(), before, Instant::now());
    wait_until("the copy makes progress", || {
        let now = committed();
        if now > seen {
            pace.commit = seen_at.elapsed();
            if seen == before {
                pace.start = pace.commit;
            }
            (seen, seen_at) = (now, Instant::now());
        }
        seen >= goal || running.has_ended()
    });
    pace
}

/// Whether the kill landed. A process that was quicker must have succeeded.
#[track_caller]
fn kill(running: Running) -> bool {
    let finished = running.kill();
    if !finished.was_killed() {
        finished.assert_exit(0);
    }
    finished.was_killed()
}
