//! From addresses and options to the ends and settings of a run.

use std::path::Path;

use clap::Parser;
use semel::{
    Destination, Error, Pipeline, PipelineName, Recipe, Result, Source, SourceInfo,
    connectors::{self, DestinationOptions, SourceOptions},
    engine::Settings,
    formats::read::ReadOptions,
};

use super::{
    args::{Arguments, Command},
    options::{Looking, OnError, Options},
    pipeline_file::{self, PipelineFile},
};

const NAME_BYTES_MAX: usize = 200;

pub struct Job {
    /// `None` for a command that was given only a destination.
    pub source: Option<String>,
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
        // These two are lists, which would otherwise be added to.
        let is_replaced = |argument: &String| {
            ["--key=", "--sum="]
                .iter()
                .any(|list| argument.starts_with(list) && given.iter().any(|given| given.starts_with(list)))
        };
        let arguments: Vec<String> =
            arguments.into_iter().filter(|argument| !is_replaced(argument)).collect();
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

    /// The job of a command that takes a destination, perhaps after a source, or a pipeline file.
    pub fn about(mut addresses: Vec<String>, options: Options) -> Result<Self> {
        match (addresses.pop().unwrap_or_default(), addresses.pop()) {
            (file, None) if file.to_ascii_lowercase().ends_with(".toml") => Self::from_file(&file),
            (destination, source) => Ok(Self { source, destination, options }),
        }
    }

    fn sets_aside(&self) -> bool {
        self.options.on_error == Some(OnError::DeadLetter)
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
            read: ReadOptions {
                quotes: self.options.quotes,
                format,
                nulls,
                delimiter,
                decimal,
                dates,
                header_line,
                encoding,
                types,
                keeps_originals: self.sets_aside(),
            },
            exclude: Some(self.destination.clone()).filter(|destination| destination != "-"),
        }
    }

    pub fn source(&self) -> Result<Box<dyn Source>> {
        let address = self.source.as_ref().ok_or_else(|| Error::usage("this needs a source"))?;
        connectors::source(address, &self.source_options())
    }

    fn source_info(&self) -> Result<Option<SourceInfo>> {
        self.source.is_some().then(|| self.source().map(|source| source.info())).transpose()
    }

    pub fn destination(&self) -> Result<Box<dyn Destination>> {
        self.destination_at(None)
    }

    pub fn destination_at(&self, target: Option<String>) -> Result<Box<dyn Destination>> {
        let source_name = self.source_info()?.map(|source| source.name);
        connectors::destination(
            &self.destination,
            &DestinationOptions { source_name, target, settings: self.destination_settings()? },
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

    /// The pipeline's name, if the options or the source say it.
    pub fn name(&self) -> Result<Option<PipelineName>> {
        let usual = self.source_info()?.map(|source| source.pipeline);
        Ok(self.options.name.clone().map(PipelineName).or(usual))
    }

    /// A recipe, with each part that the options give replaced.
    pub fn recipe_over(&self, base: Recipe) -> Recipe {
        let Options { jq, mode, key, sum, .. } = &self.options;
        let names = |given: &[String], base| {
            if given.is_empty() { base } else { given.iter().map(|name| name.trim().to_owned()).collect() }
        };
        Recipe {
            mode: mode.unwrap_or(base.mode),
            key: names(key, base.key),
            sum: names(sum, base.sum),
            jq: jq.clone().or(base.jq),
        }
    }

    pub fn pipeline(&self, source: &SourceInfo) -> Result<Pipeline> {
        if self.options.max_dead_letters.is_some() && !self.sets_aside() {
            return Err(Error::usage("--max-dead-letters goes with --on-error dead-letter"));
        }
        let dead_letters_max = self.sets_aside().then(|| self.options.max_dead_letters.unwrap_or(u64::MAX));
        Ok(Pipeline {
            recipe: self.recipe_over(Recipe::default()),
            dead_letters_max,
            ..self.plain_pipeline(source)?
        })
    }

    /// Without a recipe and dead letters.
    pub fn plain_pipeline(&self, source: &SourceInfo) -> Result<Pipeline> {
        let name = self.options.name.as_ref().unwrap_or(&source.pipeline.0);
        if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
            return Err(Error::usage(format!(
                "a pipeline's name has 1 to {NAME_BYTES_MAX} bytes, and no control characters"
            )));
        }
        let Options { accept_change, new_columns, no_create, .. } = self.options;
        Ok(Pipeline {
            accept_change,
            new_columns,
            creates: !no_create,
            ..Pipeline::new(name, &source.address)
        })
    }

    pub fn settings(&self) -> Settings {
        let Options { batch, commit_interval, retry_for, follow, allow_duplicates, .. } = self.options;
        Settings { batch, commit_interval, retry_for, follow, allow_duplicates }
    }
}
