//! The commands and their flags.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use super::stderr::{self, LogFilter};
use crate::config::HostConfig;
use crate::model::Error;

/// Runs an agent's tools as supervised child processes.
#[derive(Parser)]
#[command(name = "toolbay", version)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Log more: the host's own steps, and whatever servers print
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Log errors only
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Serve the tools to an MCP client on standard input and output
    Serve(Serve),
    /// List the tools, resources and prompts
    List(List),
    /// Call one tool and print its result
    #[command(override_usage = "toolbay call [OPTIONS] [SOURCE] <TOOL> [KEY=VALUE]...")]
    Call(Call),
    /// Start every server and report what is wrong
    Check(Source),
}

#[derive(Args)]
pub(super) struct Source {
    /// A tool file or a config file [default: toolbay.toml]
    #[arg(value_name = "SOURCE")]
    pub(super) source: Option<PathBuf>,
    #[command(flatten)]
    pub(super) options: SourceOptions,
}

#[derive(Args)]
pub(super) struct SourceOptions {
    /// The config file, in place of SOURCE
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Serve {
    #[command(flatten)]
    pub(super) source: Source,
    /// Reload when the config or a tool's code changes
    #[arg(long)]
    pub(super) watch: bool,
}

#[derive(Args)]
pub(super) struct List {
    #[command(flatten)]
    pub(super) source: Source,
    /// Print the definitions as MCP has them
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Args)]
pub(super) struct Call {
    /// The source unless it is toolbay.toml, the tool, then its arguments, each typed by the tool's schema
    #[arg(required = true, value_name = "WORD")]
    pub(super) words: Vec<String>,
    #[command(flatten)]
    pub(super) options: SourceOptions,
    /// The arguments as a JSON object; @FILE reads a file, and @- standard input
    #[arg(long, value_name = "JSON")]
    pub(super) args: Option<String>,
    /// Print the whole result as MCP has it
    #[arg(long)]
    pub(super) json: bool,
}

impl Cli {
    /// Commands other than `serve` report failures themselves, so the log would say it all twice.
    pub(super) fn log_filter(&self) -> LogFilter {
        let is_serving = matches!(self.command, Command::Serve(_));
        let host = match (self.verbose, self.quiet) {
            (true, _) => LevelFilter::DEBUG,
            _ if !is_serving => LevelFilter::OFF,
            (_, true) => LevelFilter::ERROR,
            _ => LevelFilter::INFO,
        };
        let is_running_tools = is_serving || matches!(self.command, Command::Call(_));
        LogFilter { host, output: self.verbose || (is_running_tools && !self.quiet) }
    }
}

impl Source {
    pub(super) fn path(&self) -> Result<&Path, Error> {
        match (&self.source, &self.options.config) {
            (Some(_), Some(_)) => Err(mistake("give either SOURCE or --config, not both")),
            (Some(path), None) | (None, Some(path)) => Ok(path),
            (None, None) => Ok(Path::new("toolbay.toml")),
        }
    }

    pub(super) fn load(&self) -> Result<HostConfig, Error> {
        let config = HostConfig::load(self.path()?)?;
        config.warnings().iter().for_each(stderr::warning);
        Ok(config)
    }
}

pub(super) fn mistake(message: impl Into<String>) -> Error {
    Error::new(crate::ErrorKind::InvalidInput, message)
}
