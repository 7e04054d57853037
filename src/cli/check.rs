//! `toolbay check`

use super::args::Source;
use super::stdout::Stdout;
use super::{Status, stderr};
use crate::host::Host;
use crate::model::{Catalog, Error};

pub(super) async fn run(source: Source) -> Result<Status, Error> {
    let host = Host::new(source.load()?)?;
    let mut stdout = Stdout::new();
    let mut status = Status::Success;
    // Each failure is reported with its server below.
    let _ = host.start().await;
    for server in host.servers() {
        let (verdict, problems) = match server.catalog().await {
            Ok(catalog) => {
                let problems =
                    catalog.problems().iter().map(|problem| format!("server `{}` {problem}", server.name()));
                (summary(&catalog), problems.collect())
            }
            Err(error) => ("did not start".to_owned(), vec![error.to_string()]),
        };
        let mark = if problems.is_empty() { "ok  " } else { "FAIL" };
        stdout.line(&format!("{mark} {}: {verdict}", server.name())).await?;
        for problem in problems {
            stderr::error(problem);
            status = Status::Mistake;
        }
        stderr::flush();
    }
    host.conflicts().iter().for_each(stderr::warning);
    host.shutdown().await;
    Ok(status)
}

fn summary(catalog: &Catalog) -> String {
    let counts = [
        (catalog.tools().len(), "tool", "s"),
        (catalog.resources().len() + catalog.templates().len(), "resource", "s"),
        (catalog.prompts().len(), "prompt", "s"),
        (catalog.middleware().len(), "middleware", ""),
    ];
    let phrase = |(count, noun, plural)| format!("{count} {noun}{}", if count == 1 { "" } else { plural });
    let parts: Vec<String> = counts.into_iter().filter(|(count, ..)| *count > 0).map(phrase).collect();
    if parts.is_empty() { "offers nothing".to_owned() } else { parts.join(", ") }
}
