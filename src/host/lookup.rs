//! Finds what a request names, starting no more servers than that takes.

use std::sync::Arc;

use super::index::{Index, Listed, Listing, Member};
use super::session::View;
use crate::model::names::{clip, did_you_mean};
use crate::model::{Error, ErrorKind, Prompt, Tool};

impl View {
    /// An index in which `name` means what it will mean once every server has started, and which has all
    /// middleware that guards it.
    pub(super) async fn index_with_tool(&self, name: &str) -> Result<Arc<Index>, Error> {
        let index = self.index_with(name, |index| &index.tools).await?;
        let Some(tool) = index.tools.get(name) else { return Ok(index) };
        if index.guards(tool).all(|guard| guard.catalog.is_some()) {
            return Ok(index);
        }
        match self.directory.including(|member| index.reaches(member, tool)).await {
            (index, None) => Ok(index),
            (_, Some(failure)) => {
                Err(failure
                    .within(ErrorKind::Rejected, format!("`{name}` cannot run without its middleware")))
            }
        }
    }

    pub(super) async fn index_with_prompt(&self, name: &str) -> Result<Arc<Index>, Error> {
        self.index_with(name, |index| &index.prompts).await
    }

    /// Any server might own a URI, so all are waited for unless one is known to.
    pub(super) async fn index_with_uri(&self, uri: &str) -> Arc<Index> {
        let index = self.directory.index();
        let is_known = index.resources.get(uri).is_some() || index.templates.get(uri).is_some();
        if is_known { index } else { self.directory.listing().await }
    }

    async fn index_with<T>(
        &self,
        name: &str,
        listing: fn(&Index) -> &Listing<T>,
    ) -> Result<Arc<Index>, Error> {
        let index = self.directory.index();
        // No other server can take a name of this form.
        if listing(&index).get(name).is_some_and(|listed| index.members[listed.member].qualifies(name)) {
            return Ok(index);
        }
        match self.directory.including(|member: &Member| member.could_list(name)).await {
            (index, _) if listing(&index).get(name).is_some() => Ok(index),
            (_, Some(failure)) => Err(failure),
            // The other servers' names may hold the one that was meant.
            (_, None) => Ok(self.directory.listing().await),
        }
    }

    pub(super) fn visible_tool<'a>(&self, index: &'a Index, name: &str) -> Result<&'a Listed<Tool>, Error> {
        let (is_shown, is_permitted) = match (index.tools.get(name), self.rules.borrow()) {
            (Some(tool), rules) => (rules.shows(index, tool).then_some(tool), rules.permits(name)),
            (None, _) => (None, false),
        };
        is_shown.ok_or_else(|| {
            if is_permitted {
                return Error::new(
                    ErrorKind::NotFound,
                    format!("tool `{name}` is not enabled in this session"),
                );
            }
            let visible: Vec<String> = self.visible_tools(index, |tool| tool.name().to_owned());
            unknown("tool", name, visible.iter().map(String::as_str))
        })
    }
}

pub(super) fn prompt<'a>(index: &'a Index, name: &str) -> Result<&'a Listed<Prompt>, Error> {
    index.prompts.get(name).ok_or_else(|| unknown("prompt", name, index.prompts.items().map(Prompt::name)))
}

pub(super) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no {what} `{}`{}", clip(name, 300), did_you_mean(name, known)),
    )
}
