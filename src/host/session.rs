//! One agent's view of a host.

use std::fmt;
use std::sync::Arc;

use super::Host;
use super::events::SessionEvents;
use super::pipeline::Pipeline;
use super::view::View;
use crate::call::Call;
use crate::manager::ResourceWatch;
use crate::model::{Capabilities, Error, Prompt, Request, Resource, ResourceTemplate, Tool, Visibility};

/// Who a session is for.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionOptions {
    principal: Option<Arc<str>>,
    capabilities: Option<Capabilities>,
    /// List tools whether or not they are enabled, for clients whose list may not depend on their calls.
    pub(crate) has_fixed_list: bool,
}

impl SessionOptions {
    /// No principal, and no questions answered.
    pub fn new() -> SessionOptions {
        SessionOptions::default()
    }

    /// The name under which tools see this session's calls.
    pub fn principal(self, principal: &str) -> SessionOptions {
        SessionOptions { principal: Some(principal.into()), ..self }
    }

    /// Which input requests this session's calls will answer.
    pub fn capabilities(self, capabilities: Capabilities) -> SessionOptions {
        SessionOptions { capabilities: Some(capabilities), ..self }
    }
}

/// One agent's view of a host: the tools that it may use, and its calls.
///
/// Listings start any server whose catalog is not known, and wait up to ten seconds for it. A server that
/// fails or takes longer is left out, and [`events`](Session::events) tells when it joins.
#[derive(Clone)]
pub struct Session {
    host: Host,
    view: Arc<View>,
}

impl Session {
    pub(super) fn new(host: Host, options: SessionOptions) -> Session {
        let view = View::new(host.0.directory.clone(), options);
        Session { host, view: Arc::new(view) }
    }

    /// The tools that this session may call, under the names to call them by.
    pub async fn tools(&self) -> Vec<Tool> {
        let index = self.view.listing().await;
        self.view.listed_tools(&index, Tool::clone)
    }

    /// One tool, starting only the servers that could offer it. The error is the one that a call would get.
    pub async fn tool(&self, name: &str) -> Result<Tool, Error> {
        let index = self.view.index_with_tool(name).await?;
        self.view.visible_tool(&index, name).map(|tool| tool.item.clone())
    }

    /// The prompts of all servers, under the names to get them by.
    pub async fn prompts(&self) -> Vec<Prompt> {
        self.view.listing().await.prompts.items().cloned().collect()
    }

    /// The resources of all servers.
    pub async fn resources(&self) -> Vec<Resource> {
        self.view.listing().await.resources.items().cloned().collect()
    }

    /// The resource templates of all servers.
    pub async fn templates(&self) -> Vec<ResourceTemplate> {
        self.view.listing().await.templates.items().cloned().collect()
    }

    /// The servers' advice for a model. With several servers, each part is headed by its server's name.
    pub async fn instructions(&self) -> String {
        let index = self.view.listing().await;
        let parts = index.members.iter().filter_map(|member| {
            let advice = Some(member.catalog.as_ref()?.instructions()).filter(|advice| !advice.is_empty())?;
            Some(if index.members.len() == 1 {
                advice.to_owned()
            } else {
                format!("# {}\n{advice}", member.config.name)
            })
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }

    /// Starts a call. A tool call must be visible and valid, and passes through middleware.
    pub fn call(&self, mut request: Request) -> Call {
        let view = self.view.clone();
        if request.caller == 0 {
            request.caller = view.id;
        }
        request.principal = view.options.principal.clone();
        request.capabilities = request.capabilities.or_else(|| view.options.capabilities.clone());
        Call::spawn(
            |responder| async move { Pipeline { view: &view, responder: &responder }.run(request).await },
        )
    }

    /// Changes which tools this session sees, by their listed names. A tool can undo `Enable` and `Disable`,
    /// but nothing that a tool does gets past an `Allow` or `Block` list set here.
    pub fn change_visibility(&self, change: Visibility) {
        self.view.rules.send_modify(|rules| rules.change_as_owner(change));
    }

    /// Asks a resource's server to report its changes as [`SessionEvent::ResourceUpdated`](crate::SessionEvent),
    /// and starts that server. MCP servers report no others.
    pub async fn watch_resource(&self, uri: &str) -> Result<ResourceWatch, Error> {
        let index = self.view.index_with_uri(uri).await;
        let server = self.view.server_of(super::lookup::resource_owner(&index, uri)?)?;
        let watch = server.watch(uri);
        server.running().await.map(|()| watch)
    }

    /// Tells this session's own MCP servers to ask for its roots again.
    pub fn roots_changed(&self) {
        let index = self.view.index();
        index
            .members
            .iter()
            .filter_map(|member| member.server.existing_seat(self.view.id))
            .for_each(|seat| seat.roots_changed());
    }

    /// What changes for this session from now on, outside any call.
    pub fn events(&self) -> SessionEvents {
        SessionEvents::new(&self.view)
    }

    /// The host that it belongs to.
    pub fn host(&self) -> &Host {
        &self.host
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("principal", &self.view.options.principal).finish_non_exhaustive()
    }
}
