//! From addresses and options to the ends and settings of a run.

use std::path::Path;

use clap::Parser;
use semel::{
    Destination, Error, Pipeline, Result, Source, SourceInfo,
    connectors::{self, DestinationOptions, SourceOptions},
    engine::Settings,
    formats::read::ReadOptions,
};

use super::{
    args::{Arguments, Command},
    options::{Looking, Options},
    pipeline_file::{self, PipelineFile},
};

const NAME_BYTES_MAX: usize = 200;

pub struct Job {
    /// `None` for a command that was given only a destination.
    source: Option<String>,
    destination: String,
    pub options: Options,
}

impl Job {
    pub fn new(source: String, destination: String, options: Options) -> Self {
        Self { source: Some(source), destination, options }
    }

    /// The job in a pipeline file, with the command line's options on top. It enters the file's folder.
    pub fn from_file(path: &str) -> Result<Self> {
        let PipelineFile { source, destination, arguments } = PipelineFile::read(path)?;
        let typed = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
        let given = pipeline_file::options_among(typed);
        let all = ["semel", "run", "-"].map(str::to_owned).into_iter().chain(arguments).chain(given);
        let Command::Run { options, .. } = Arguments::try_parse_from(all).map_err(Error::usage)?.command
        else {
            unreachable!("the command is `run`")
        };
        if let Some(folder) = Path::new(path).parent().filter(|folder| !folder.as_os_str().is_empty()) {
            std::env::set_current_dir(folder)
                .map_err(|cause| Error::failed(format!("{}: {cause}", folder.display())))?;
        }
        Ok(Self::new(source, destination, options))
    }

    pub fn on_destination(destination: String, looking: Looking) -> Result<Self> {
        if destination.to_ascii_lowercase().ends_with(".toml") {
            return Self::from_file(&destination);
        }
        Ok(Self { source: None, destination, options: Options { looking, ..Options::default() } })
    }

    pub fn source_options(&self) -> SourceOptions {
        let Options {
            follow,
            settle,
            if_changed,
            copies,
            format,
            delimiter,
            decimal,
            dates,
            header_line,
            encoding,
            ..
        } = self.options;
        let (nulls, types) = (
            self.options.null.clone(),
            self.options.types.iter().rev().flat_map(|types| types.0.clone()).collect(),
        );
        SourceOptions {
            follow,
            settle,
            if_changed: if_changed.unwrap_or_default(),
            copies: copies.unwrap_or_default(),
            read: ReadOptions { format, nulls, delimiter, decimal, dates, header_line, encoding, types },
            exclude: Some(self.destination.clone()).filter(|destination| destination != "-"),
        }
    }

    pub fn source(&self) -> Result<Box<dyn Source>> {
        let address = self.source.as_ref().ok_or_else(|| Error::usage("this needs a source"))?;
        connectors::source(address, &self.source_options())
    }

    pub fn destination(&self) -> Result<Box<dyn Destination>> {
        let source_name =
            self.source.as_ref().map(|_| self.source()).transpose()?.map(|source| source.info().name);
        connectors::destination(
            &self.destination,
            &DestinationOptions { source_name, settings: self.destination_settings()? },
        )
    }

    fn destination_settings(&self) -> Result<Vec<(String, String)>> {
        let Looking { dest_option, dest_config, .. } = &self.options.looking;
        let file = dest_config.as_deref().map(pipeline_file::read_text).transpose()?.unwrap_or_default();
        let lines =
            file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
        let settings = lines.chain(dest_option.iter().map(String::as_str)).map(|setting| {
            let (name, value) = setting
                .split_once('=')
                .ok_or_else(|| Error::usage("each setting of the destination is written NAME=VALUE"))?;
            Ok((name.trim().to_owned(), value.trim_start().to_owned()))
        });
        settings.collect()
    }

    pub fn pipeline(&self, source: &SourceInfo) -> Result<Pipeline> {
        let name = self.options.name.as_ref().unwrap_or(&source.pipeline.0);
        if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
            return Err(Error::usage(format!(
                "a pipeline's name has 1 to {NAME_BYTES_MAX} bytes, and no control characters"
            )));
        }
        Ok(Pipeline { accept_change: self.options.accept_change, ..Pipeline::new(name, &source.address) })
    }

    pub fn settings(&self) -> Settings {
        let Options { batch, commit_interval, retry_for, follow, allow_duplicates, .. } = self.options;
        Settings { batch, commit_interval, retry_for, follow, allow_duplicates }
    }
}
