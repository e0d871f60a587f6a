//! The command line: from arguments to an exit status.

mod args;
mod console;
mod copy;
mod job;
mod metrics;
mod options;
mod pipeline_file;
mod progress;

use clap::{CommandFactory, Parser};
use semel::{Error, ErrorKind, OUTPUT_CLOSED, Result, connectors, ops};

use self::{
    args::{Arguments, Command},
    job::Job,
};

pub fn main() -> u8 {
    console::start_logging();
    let command = match Arguments::try_parse() {
        Ok(arguments) => arguments.command,
        Err(error) => return console::explain_usage(&error),
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let result = runtime.map_err(Error::failed).and_then(|runtime| {
        let result = runtime.block_on(execute(command));
        // A thread may still be blocked on a source or a name server.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => 0,
        Err(error) if error.kind == ErrorKind::Failed && error.message.starts_with(OUTPUT_CLOSED) => 0,
        Err(error) => {
            console::report(&error);
            error.kind.exit_status()
        }
    }
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Copy { source, destination, options } => {
            copy::copy(Job::new(source, destination, options)).await
        }
        Command::Run { pipeline, .. } => copy::copy(Job::from_file(&pipeline)?).await,
        Command::Explain { source, destination: Some(destination), options } => {
            explain(Job::new(source, destination, options)).await
        }
        Command::Explain { source: pipeline, .. } => explain(Job::from_file(&pipeline)?).await,
        Command::Status { destination, options } => {
            let job = Job::on_destination(destination, options)?;
            let source_options = job.source_options();
            let status =
                ops::status(&*job.destination()?, |address| connectors::source(address, &source_options))
                    .await?;
            console::answer(&status, job.options.looking.json)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "semel", &mut script);
            console::print(&String::from_utf8_lossy(&script))
        }
    }
}

async fn explain(job: Job) -> Result<()> {
    let mut source = job.source()?;
    let pipeline = job.pipeline(&source.info())?;
    let explained = ops::explain(&mut *source, &*job.destination()?, &pipeline).await?;
    job.settings().admit(explained.guarantee)?;
    console::answer(&explained, job.options.looking.json)
}
