//! Everything that is printed. Answers go to standard output, and messages to standard error.

use std::{
    fmt::{self, Display},
    io::{self, Write},
    sync::LazyLock,
};

use indicatif::{HumanCount, MultiProgress};
use semel::{Error, OUTPUT_CLOSED, Result};
use serde::Serialize;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

/// Messages are printed above its bars. It draws nothing unless standard error is a terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn start_logging() {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Messages));
}

struct Messages;

impl<S: Subscriber> Layer<S> for Messages {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target().starts_with("semel")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        struct Message(String);
        impl Visit for Message {
            fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
                self.0 += &format!("{value:?}");
            }
        }
        let mut message =
            Message(if *event.metadata().level() == Level::INFO { "" } else { "note: " }.to_owned());
        event.record(&mut message);
        say(&message.0);
    }
}

pub fn say(message: &str) {
    let line = printable(&redact(message)) + "\n";
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

pub fn count(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn report(error: &Error) {
    say(&format!(
        "error: {error}{}",
        error.hint.as_ref().map(|hint| format!("\n  next: {hint}")).unwrap_or_default()
    ));
}

/// Prints help or a mistake in the arguments, and returns the exit status.
pub fn explain_usage(error: &clap::Error) -> u8 {
    if !error.use_stderr() {
        let _ = error.print();
        return 0;
    }
    say(error.render().to_string().trim_end());
    if error.kind() == clap::error::ErrorKind::UnknownArgument && !error.to_string().contains("argument '-") {
        say("A glob goes in quotes, as in 'logs/*.csv'.");
    }
    2
}

pub fn answer(answer: &(impl Display + Serialize), as_json: bool) -> Result<()> {
    if as_json { print_json(answer) } else { print(&printable(&answer.to_string())) }
}

pub fn print_json(answer: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string(answer).map_err(Error::failed)? + "\n"))
}

pub fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::failed(OUTPUT_CLOSED),
        _ => Error::failed(format!("can't write to standard output: {cause}")),
    })
}

/// Names and values come from files, and must not steer the terminal.
fn printable(text: &str) -> String {
    let escaped = text.chars().map(|letter| {
        if letter.is_control() && letter != '\n' {
            letter.escape_default().to_string()
        } else {
            letter.into()
        }
    });
    escaped.collect()
}

/// A safety net for an address that was typed in the wrong place, and is quoted as a path or an argument.
fn redact(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace).map(|word| {
        let login =
            word.split_once(":/").and_then(|(_, rest)| Some(rest.rsplit_once('@')?.0.split_once(':')?.1));
        let setting =
            word.split_once("password=").and_then(|(_, rest)| rest.split(['&', '\'', ' ', '\n']).next());
        let word = login.map_or(word.to_owned(), |secret| word.replacen(&format!(":{secret}@"), ":***@", 1));
        setting.map_or(word.clone(), |secret| word.replacen(&format!("password={secret}"), "password=***", 1))
    });
    words.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_and_control_characters_are_not_printed() {
        let text = "found 'postgres://ann:p@ss@db/x?password=abc&a=b' in \x1b[2J at http://host:1/a@b";
        let expected = "found 'postgres://ann:***@db/x?password=***&a=b' in \\u{1b}[2J at http://host:***@b";
        assert_eq!(printable(&redact(text)), expected);
    }
}
