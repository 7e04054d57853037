//! All that a server offers.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::completion::Completers;
use crate::error::code;
use crate::handler::Runner;
use crate::wire::{self, Method};
use crate::{Fault, Middleware, Prompt, Resource, Tool, resource};

/// A [`Tool`], [`Resource`], [`Prompt`] or [`Middleware`], each of which converts into it.
pub struct Entry(Kind);

enum Kind {
    Tool(Tool),
    Resource(Resource),
    Prompt(Prompt),
    Middleware(Middleware),
}

impl From<Tool> for Entry {
    fn from(tool: Tool) -> Entry {
        Entry(Kind::Tool(tool))
    }
}

impl From<Resource> for Entry {
    fn from(resource: Resource) -> Entry {
        Entry(Kind::Resource(resource.finish()))
    }
}

impl From<Prompt> for Entry {
    fn from(prompt: Prompt) -> Entry {
        Entry(Kind::Prompt(prompt))
    }
}

impl From<Middleware> for Entry {
    fn from(middleware: Middleware) -> Entry {
        Entry(Kind::Middleware(middleware))
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) tools: Table<Tool>,
    pub(crate) resources: Table<Resource>,
    pub(crate) prompts: Table<Prompt>,
    pub(crate) middleware: Table<Middleware>,
    pub(crate) instructions: String,
    pub(crate) concurrency: u32,
    /// The host has a copy, so it must hear of each change.
    pub(crate) is_announced: bool,
}

impl Catalog {
    /// Returns the entry that this one replaces, with its name.
    pub(crate) fn add(&mut self, Entry(entry): Entry) -> Option<(String, Entry)> {
        match entry {
            Kind::Tool(tool) => self.tools.insert(tool.name.clone(), tool),
            Kind::Resource(resource) => self.resources.insert(resource.uri.clone(), resource),
            Kind::Prompt(prompt) => self.prompts.insert(prompt.name.clone(), prompt),
            Kind::Middleware(hook) => self.middleware.insert(hook.definition.name.clone(), hook),
        }
    }

    /// The handler for a request, or the fault that answers it.
    pub(crate) fn find(&self, request: &wire::Request) -> Result<Arc<Runner>, Fault> {
        let name = request.name.as_str();
        let (kind, found) = match Method::try_from(request.method) {
            Ok(Method::CallTool) => ("tool", self.tools.get(name).map(|tool| &tool.runner)),
            Ok(Method::GetPrompt) => ("prompt", self.prompts.get(name).map(|prompt| &prompt.runner)),
            Ok(method @ (Method::Before | Method::After)) => {
                let hook = self.middleware.get(name);
                let hook = hook.filter(|hook| hook.definition.before == (method == Method::Before));
                ("middleware", hook.map(|hook| &hook.runner))
            }
            Ok(Method::ReadResource) => return self.find_resource(name),
            Ok(Method::Complete) => return self.find_completer(request),
            Err(_) => {
                return Err(Fault::new(code::UNKNOWN_METHOD, format!("unknown method {}", request.method)));
            }
        };
        found.cloned().ok_or_else(|| Fault::invalid(format_args!("unknown {kind} `{name}`")))
    }

    fn find_resource(&self, uri: &str) -> Result<Arc<Runner>, Fault> {
        let fixed = self.resources.get(uri).filter(|resource| resource.template.is_fixed());
        let found = fixed.or_else(|| self.resources.in_order().find(|it| it.template.capture(uri).is_some()));
        found.map(|resource| resource.runner.clone()).ok_or_else(|| resource::not_found(uri))
    }

    fn find_completer(&self, request: &wire::Request) -> Result<Arc<Runner>, Fault> {
        let prompt = self.prompts.get(&request.name).map(|prompt| &prompt.completers);
        let owner = prompt.or_else(|| self.resources.get(&request.name).map(|resource| &resource.completers));
        owner.unwrap_or(&Completers::default()).find(&request.arguments)
    }

    pub(crate) fn encode(&self) -> wire::Catalog {
        let encode = |definition: &Value| definition.to_string().into();
        let resources = |is_fixed| {
            let chosen =
                self.resources.in_order().filter(|resource| resource.template.is_fixed() == is_fixed);
            chosen.map(|resource| encode(&resource.definition)).collect()
        };
        wire::Catalog {
            tools: self.tools.in_order().map(Tool::encode).collect(),
            resources: resources(true),
            templates: resources(false),
            prompts: self.prompts.in_order().map(|prompt| encode(&prompt.definition)).collect(),
            middleware: self.middleware.in_order().map(|hook| hook.definition.clone()).collect(),
            instructions: self.instructions.clone(),
        }
    }
}

/// Entries by name, and in the order in which they were first added.
pub(crate) struct Table<T> {
    places: HashMap<String, usize>,
    entries: Vec<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Table<T> {
        Table { places: HashMap::new(), entries: Vec::new() }
    }
}

impl<T: Into<Entry>> Table<T> {
    fn get(&self, name: &str) -> Option<&T> {
        self.places.get(name).map(|&place| &self.entries[place])
    }

    fn in_order(&self) -> impl Iterator<Item = &T> {
        self.entries.iter()
    }

    fn insert(&mut self, name: String, entry: T) -> Option<(String, Entry)> {
        if let Some(&place) = self.places.get(&name) {
            return Some((name, std::mem::replace(&mut self.entries[place], entry).into()));
        }
        self.places.insert(name, self.entries.len());
        self.entries.push(entry);
        None
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<T> {
        let gap = self.places.remove(name)?;
        self.places.values_mut().filter(|place| **place > gap).for_each(|place| *place -= 1);
        Some(self.entries.remove(gap))
    }
}
