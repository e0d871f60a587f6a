//! Checks every interleaving of three runs of the real [`Machine`] and [`Claimant`] on one destination.
//!
//! A run may start or crash at any step. A request or its reply may be lost, and a commit that was given up
//! on may still land later. A zombie needs no action of its own: it is a run that isn't scheduled for a while.

use std::{num::NonZeroU64, time::Duration};

use semel_core::{
    Claimant, Error, ErrorKind, Found, Mark, Nonce, Outcome, Owner, Pipeline, Position, PositionChange,
    Progress, SplitId, StoredLane, Target, Totals,
};
use stateright::{Checker, Model, Property};

use super::{Effect, Ending, Ends, Event, Machine, Slice};
use crate::Settings;

const RECORDS: u64 = 3;
const RUNS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fence {
    Whole,
    /// A commit is checked against the process, and not against its latest claim.
    NonceOnly,
    None,
}

struct World {
    fence: Fence,
    faults: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Store {
    lane: Option<StoredLane>,
    position: Position,
    rows: Vec<u64>,
    /// Each process that has owned the lane, in order.
    owners: Vec<Nonce>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Commit {
    owner: Owner,
    rows: Vec<u64>,
    progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Process {
    machine: Machine,
    claimant: Claimant,
    effect: Effect,
    owner: Option<Owner>,
    next_record: u64,
    written: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Run {
    Live(Box<Process>),
    Crashed,
    Finished,
    Fenced,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    store: Store,
    runs: Vec<Run>,
    /// Commits that are still on their way.
    delayed: Vec<Commit>,
    faults: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Network {
    Works,
    LosesRequest,
    LosesReply,
    Delays,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Start,
    Call(usize, Network),
    Crash(usize),
    Arrive(usize),
}

fn split() -> SplitId {
    SplitId("s".into())
}

impl Store {
    fn offset(&self) -> u64 {
        self.position.get(&split()).map_or(0, |mark| mark.0.parse().unwrap())
    }

    fn claim(&mut self, claimant: &mut Claimant) -> Result<StoredLane, Error> {
        let found = Found {
            lane: self.lane.clone(),
            position: self.position.clone(),
            target: Target::Filled,
            target_name: "t",
        };
        let lane = claimant.claim(&Pipeline::new("p", "s"), found)?.lane;
        self.owners.push(lane.owner.nonce);
        self.owners.dedup();
        Ok(self.lane.insert(lane).clone())
    }

    fn commit(&mut self, commit: &Commit, fence: Fence) -> Outcome {
        let lane = self.lane.as_mut().unwrap();
        match fence {
            Fence::Whole if lane.owner != commit.owner => return Outcome::Fenced,
            Fence::NonceOnly if lane.owner.nonce != commit.owner.nonce => return Outcome::Fenced,
            _ => {}
        }
        (lane.totals, lane.splits) = (commit.progress.totals, commit.progress.splits);
        commit.progress.change.apply_to(&mut self.position);
        self.rows.extend(&commit.rows);
        Outcome::Committed
    }
}

impl Process {
    fn start(nonce: usize) -> Run {
        let machine =
            Machine::new(&Settings { batch: NonZeroU64::new(2), ..Settings::default() }, Ends::default(), 0);
        let claimant = Claimant::new(Nonce(nonce as i64));
        Self { machine, claimant, effect: Effect::Inspect, owner: None, next_record: 0, written: Vec::new() }
            .answer(Event::Done)
    }

    /// Goes on until the next call on the destination. No other run can see the steps between.
    fn answer(mut self, mut event: Event) -> Run {
        loop {
            self.effect = self.machine.step(event, Duration::ZERO);
            event = match &self.effect {
                Effect::Claim | Effect::Commit(_) => return Run::Live(Box::new(self)),
                Effect::Finish(report) => {
                    return match &report.ending {
                        Ending::Finished => Run::Finished,
                        Ending::Failed(error) if error.kind == ErrorKind::Fenced => Run::Fenced,
                        Ending::Failed(_) | Ending::Stopped => Run::Failed,
                    };
                }
                Effect::Read { .. } if self.next_record == RECORDS => Event::End,
                Effect::Read { .. } => {
                    self.next_record += 1;
                    let change = PositionChange([(split(), Some(Mark(self.next_record.to_string())))].into());
                    Event::Chunk(Slice {
                        totals: Totals { read: 1, ..Totals::default() },
                        change,
                        ..Slice::default()
                    })
                }
                Effect::Write => {
                    self.written.push(self.next_record - 1);
                    Event::Written(Totals { written: 1, ..Totals::default() })
                }
                _ => Event::Done,
            };
        }
    }

    fn call(mut self, network: Network, state: &mut State, fence: Fence) -> Run {
        let (lost, rows) = (|| Error::outage("lost"), std::mem::take(&mut self.written));
        let event = match (self.effect.clone(), network) {
            (Effect::Commit(progress), _) => {
                let commit = Commit { owner: self.owner.unwrap(), rows, progress };
                let outcome = matches!(network, Network::Works | Network::LosesReply)
                    .then(|| state.store.commit(&commit, fence));
                state.delayed.extend((network == Network::Delays).then_some(commit));
                Event::Outcome(
                    outcome.filter(|_| network == Network::Works).unwrap_or(Outcome::Unknown(lost())),
                )
            }
            // It got as far as reading the lane, and so knows whom it is to replace.
            (_, Network::Delays) => {
                let seen = self.claimant.next_owner(state.store.lane.as_ref().map(|lane| lane.owner));
                Event::Failed(seen.err().unwrap_or(lost()))
            }
            (_, Network::LosesRequest) => Event::Failed(lost()),
            (_, Network::LosesReply) => {
                Event::Failed(state.store.claim(&mut self.claimant).err().unwrap_or(lost()))
            }
            (_, Network::Works) => match state.store.claim(&mut self.claimant) {
                Ok(lane) => {
                    self.claimant.confirm(lane.owner);
                    (self.owner, self.next_record) = (Some(lane.owner), state.store.offset());
                    Event::Claimed {
                        totals: lane.totals,
                        splits: state.store.position.keys().cloned().collect(),
                    }
                }
                Err(error) => Event::Failed(error),
            },
        };
        self.answer(event)
    }
}

impl State {
    fn is_complete(&self) -> bool {
        self.store.rows.iter().copied().eq(0..RECORDS)
    }

    fn owner(&self) -> Option<&Run> {
        self.store.owners.last().map(|nonce| &self.runs[nonce.0 as usize])
    }
}

impl Model for World {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend((state.runs.len() < RUNS).then_some(Action::Start));
        actions.extend((0..state.delayed.len()).map(Action::Arrive));
        for run in (0..state.runs.len()).filter(|run| matches!(state.runs[*run], Run::Live(_))) {
            actions.push(Action::Call(run, Network::Works));
            if state.faults < self.faults {
                actions.extend(
                    [Network::LosesRequest, Network::LosesReply, Network::Delays]
                        .map(|network| Action::Call(run, network)),
                );
                actions.push(Action::Crash(run));
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        state.faults +=
            u8::from(!matches!(action, Action::Start | Action::Arrive(_) | Action::Call(_, Network::Works)));
        match action {
            Action::Start => state.runs.push(Process::start(state.runs.len())),
            Action::Crash(run) => state.runs[run] = Run::Crashed,
            Action::Arrive(index) => {
                let commit = state.delayed.remove(index);
                let _ = state.store.commit(&commit, self.fence);
            }
            Action::Call(run, network) => {
                let Run::Live(process) = state.runs[run].clone() else { return None };
                state.runs[run] = process.call(network, &mut state, self.fence);
            }
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(EXACTLY_ONCE, |_, state: &State| {
                state.store.rows.iter().copied().eq(0..state.store.offset())
            }),
            Property::always("a run that says it has finished has", |_, state: &State| {
                !state.runs.contains(&Run::Finished) || state.is_complete()
            }),
            Property::always("the owner never gives up", |_, state: &State| {
                state.owner() != Some(&Run::Fenced) && !state.runs.contains(&Run::Failed)
            }),
            Property::always("no run takes the lane back", |_, state: &State| {
                let owners = &state.store.owners;
                (0..owners.len()).all(|index| !owners[..index].contains(&owners[index]))
            }),
            Property::eventually("all is copied, unless a run crashes", |_, state: &State| {
                state.is_complete() || state.runs.contains(&Run::Crashed)
            }),
            Property::sometimes("a zombie is fenced", |_, state: &State| {
                state.runs.contains(&Run::Fenced) && state.is_complete()
            }),
            Property::sometimes("a commit arrives after the end", |_, state: &State| {
                !state.delayed.is_empty() && state.is_complete()
            }),
        ]
    }
}

const EXACTLY_ONCE: &str = "the rows are the source up to the position, each once";

#[test]
fn no_interleaving_loses_or_doubles_a_record() {
    let faults = if std::env::var_os("SEMEL_FULL").is_some() { 3 } else { 2 };
    let checker = World { fence: Fence::Whole, faults }.checker().spawn_dfs().join();
    checker.assert_properties();
    println!("{} states with up to {faults} faults", checker.unique_state_count());
}

#[test]
fn without_the_fence_a_zombie_doubles_records() {
    assert!(
        World { fence: Fence::None, faults: 0 }
            .checker()
            .spawn_bfs()
            .join()
            .discovery(EXACTLY_ONCE)
            .is_some()
    );
}

#[test]
fn without_a_new_token_for_each_claim_a_late_commit_doubles_records() {
    let check = |faults| {
        World { fence: Fence::NonceOnly, faults }.checker().spawn_bfs().join().discovery(EXACTLY_ONCE)
    };
    assert!(check(0).is_none());
    assert!(check(1).unwrap().into_actions().iter().any(|action| matches!(action, Action::Arrive(_))));
}
