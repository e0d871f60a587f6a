//! Standard output as JSON Lines. It stores nothing, so every run starts from the beginning.

use std::io::{self, Write};

use async_trait::async_trait;
use semel_core::{
    Atomicity, Care, Claim, Claimant, Destination, Error, Explanation, Found, LaneStatus, LetterId,
    OUTPUT_CLOSED, Outcome, Owner, Pipeline, Position, Progress, Records, Refusal, Remark, Result, Sink,
    StoredLetter, Target,
};
use semel_formats::write::json_line;

use crate::{
    DestinationOptions,
    blocking::{BlockingSink, Threaded},
};

struct View;

struct Printer(Pipeline);

/// The destination for `-`.
pub fn view(_address: &str, options: &DestinationOptions) -> Result<Box<dyn Destination>> {
    match options.settings.first() {
        Some((name, _)) => Err(Error::usage(format!("standard output has no such setting: {name}"))),
        None => Ok(Box::new(View)),
    }
}

#[async_trait]
impl Destination for View {
    fn address(&self) -> String {
        "-".to_owned()
    }

    fn atomicity(&self) -> Atomicity {
        Atomicity::Stateless
    }

    async fn explain(&self, pipeline: &Pipeline) -> Result<Explanation> {
        super::check_mode(pipeline, "standard output")?;
        let how = vec!["Records are printed as JSON Lines. Every run prints all of them.".to_owned()];
        Ok(Explanation { how, ..Explanation::default() })
    }

    async fn status(&self) -> Result<Vec<LaneStatus>> {
        Ok(Vec::new())
    }

    async fn dead_letters(&self, _after: LetterId) -> Result<Vec<StoredLetter>> {
        Err(Error::usage("standard output stores no dead letters"))
    }

    fn sink(&self, pipeline: &Pipeline) -> Box<dyn Sink> {
        Threaded::spawn(Printer(pipeline.clone()))
    }
}

impl BlockingSink for Printer {
    fn claim(&mut self, claimant: &mut Claimant) -> Result<Claim> {
        super::check_mode(&self.0, "standard output")?;
        let found = Found {
            lane: None,
            position: Position::new(),
            target: Target::Empty,
            target_name: "standard output",
        };
        claimant.claim(&self.0, found)
    }

    fn begin(&mut self, _care: Care) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, records: &Records) -> Result<Vec<Refusal>> {
        let mut lines = Vec::new();
        records.iter().for_each(|record| json_line(record, &mut lines));
        match io::stdout().write_all(&lines) {
            Ok(()) => Ok(Vec::new()),
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Err(Error::failed(OUTPUT_CLOSED)),
            Err(cause) => Err(Error::failed(format!("can't write to standard output: {cause}"))),
        }
    }

    fn remark(&mut self, remark: Remark) -> Result<()> {
        let Remark::SetAside(letters) = remark else {
            return Err(Error::usage("standard output stores no position and no dead letters"));
        };
        letters.iter().for_each(|letter| tracing::warn!("{}: left out: {}", letter.origin, letter.reason));
        Ok(())
    }

    fn commit(&mut self, _owner: Owner, _progress: &Progress) -> Outcome {
        Outcome::Committed
    }

    fn abort(&mut self) {}

    fn check(&mut self, _owner: Owner) -> Result<()> {
        Ok(())
    }

    fn close(&mut self) {}
}
