//! The one path that every call takes, whichever front end it came from:
//! visible → valid → `before` middleware → valid again → run → `after` middleware.

use super::index::{Index, Listed, Member};
use super::lookup;
use super::session::View;
use crate::call::{CallEvent, Ending, Responder};
use crate::manager::{Audience, Intercept, Verdict};
use crate::model::names::clip;
use crate::model::*;

pub(super) struct Pipeline<'a> {
    pub(super) view: &'a View,
    pub(super) responder: &'a Responder,
}

/// A tool call, as its middleware needs it.
struct Guarded<'a> {
    owner: &'a Member,
    tool: &'a Listed<Tool>,
    request: Request,
}

impl Pipeline<'_> {
    pub(super) async fn run(&self, request: Request) -> Result<Ending, Error> {
        if request.method == Method::CallTool {
            return self.call_tool(request).await;
        }
        // Boxed, like the middleware below, to keep the future of a plain tool call small.
        Box::pin(self.fetch(request)).await
    }

    async fn call_tool(&self, mut request: Request) -> Result<Ending, Error> {
        let index = self.view.index_with_tool(&request.name).await?;
        let tool = self.view.visible_tool(&index, &request.name)?;
        tool.item.validate(&request.arguments)?;

        request.name.clone_from(&tool.own_name);
        let owner = &index.members[tool.member];
        let chain = index.middleware(tool);
        if chain.is_empty() {
            return self.exchange(owner, request, false).await;
        }
        Box::pin(self.call_guarded(Guarded { owner, tool, request }, &chain)).await
    }

    async fn call_guarded(
        &self,
        mut call: Guarded<'_>,
        chain: &[(&Member, &Middleware)],
    ) -> Result<Ending, Error> {
        for &(member, hook) in chain.iter().filter(|(_, hook)| hook.before) {
            let intercept =
                Intercept::before(&hook.name, &call.tool.own_name, call.request.arguments.clone());
            let refused = format!("middleware `{}` refused the call", hook.name);
            if let Verdict::Arguments(arguments) = self.consult(member, &intercept, &call, &refused).await? {
                let broke = |error: Error| {
                    error.within(ErrorKind::Rejected, format!("{refused}, because its rewrite is wrong"))
                };
                call.tool.item.validate(&arguments).map_err(broke)?;
                call.request.arguments = arguments;
            }
        }

        let wants_whole = chain.iter().any(|(_, hook)| hook.after);
        let mut reply = match self.exchange(call.owner, call.request.clone(), wants_whole).await? {
            Ending::Whole(reply) => reply,
            streamed => return Ok(streamed),
        };

        for &(member, hook) in chain.iter().rev().filter(|(_, hook)| hook.after) {
            let intercept = Intercept::after(
                &hook.name,
                &call.tool.own_name,
                call.request.arguments.clone(),
                reply.clone(),
            );
            let withheld = format!("the tool ran, but middleware `{}` withheld its result", hook.name);
            if let Verdict::Result(replacement) = self.consult(member, &intercept, &call, &withheld).await? {
                reply = replacement;
            }
        }
        Ok(Ending::Whole(reply))
    }

    /// A rejection and any failure of the middleware alike become an error that starts with `refusal`.
    async fn consult(
        &self,
        member: &Member,
        intercept: &Intercept,
        call: &Guarded<'_>,
        refusal: &str,
    ) -> Result<Verdict, Error> {
        let mut request = intercept.request(call.owner.server.name());
        request.principal = call.request.principal.clone();
        request.meta = call.request.meta.clone();
        request.timeout = call.request.timeout;
        let verdict = self.exchange(member, request, true).await.and_then(|ending| match ending {
            Ending::Whole(reply) => intercept.verdict(&reply),
            Ending::Streamed(_) => Err(Error::new(ErrorKind::Protocol, "it gave no verdict")),
        });
        match verdict {
            Ok(Verdict::Reject(reason)) => {
                Err(Error::new(ErrorKind::Rejected, format!("{refusal}: {}", clip(&reason, 4096))))
            }
            Ok(verdict) => Ok(verdict),
            Err(error) => Err(error.within(ErrorKind::Rejected, format!("{refusal}, because it failed"))),
        }
    }

    /// Resources, prompts and completions.
    async fn fetch(&self, mut request: Request) -> Result<Ending, Error> {
        let reference = request.arguments.get("ref").filter(|_| request.method == Method::Complete);
        let names_prompt =
            reference.as_ref().is_some_and(|target| target.get_text("type").as_deref() == Some("ref/prompt"));
        if request.method != Method::GetPrompt && !names_prompt {
            let index = self.view.index_with_uri(&request.name).await;
            return self.exchange(uri_owner(&index, &request)?, request, false).await;
        }

        let index = self.view.index_with_prompt(&request.name).await?;
        let prompt = lookup::prompt(&index, &request.name)?;
        match reference {
            Some(reference) => {
                let reference = reference.with("name", &Json::string(&prompt.own_name));
                request.arguments = request.arguments.with("ref", &reference);
            }
            None => prompt.item.validate(&request.arguments)?,
        }
        request.name.clone_from(&prompt.own_name);
        self.exchange(&index.members[prompt.member], request, false).await
    }

    async fn exchange(&self, member: &Member, request: Request, wants_whole: bool) -> Result<Ending, Error> {
        let apply = |change: &Visibility| self.change_visibility(member, change);
        let audience = Audience { responder: self.responder, wants_whole, on_visibility: Some(&apply) };
        member.server.exchange(request, &audience).await
    }

    fn change_visibility(&self, actor: &Member, change: &Visibility) {
        // A fresh index, since the tool may just have added what it enables.
        let index = self.view.directory.index();
        let mut unmatched = Vec::new();
        self.view.rules.send_modify(|rules| unmatched = rules.change_as_server(&index, actor, change));
        if let Some(name) = unmatched.first() {
            let note = format!(
                "server `{}` cannot show or hide `{}`: it is neither its own tool nor granted by `intercept`",
                actor.config.name,
                clip(name, 300)
            );
            self.responder.send(CallEvent::Log(LogRecord::new(
                LogLevel::Warning,
                "toolbay",
                Json::string(&note),
            )));
        }
    }
}

fn uri_owner<'a>(index: &'a Index, request: &Request) -> Result<&'a Member, Error> {
    let template = index.templates.get(&request.name).filter(|_| request.method == Method::Complete);
    let owner = template
        .map(|template| &index.members[template.member])
        .or_else(|| index.resource_owner(&request.name));
    owner
        .ok_or_else(|| lookup::unknown("resource", &request.name, index.resources.items().map(Resource::uri)))
}
