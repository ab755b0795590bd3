// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps a lean recording going whenever nobody else wants the tracer.

use std::mem;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::control::Descriptor;
use super::diagnosis;
use super::tracer::{self, ModuleSession, Scope};
use crate::model::notify::Notify;
use crate::model::recording::Recording;

/// How often the tracer is asked for, while it cannot be had.
const RETRY_PERIOD: Duration = Duration::from_secs(1);

enum State {
    Closed,
    /// The descriptor does not keep the module from being unloaded.
    Waiting(Descriptor),
    Tracing(ModuleSession),
}

pub struct Watch {
    scope: Scope,
    state: State,
    /// What was last said of the state, so that a lasting one is said once.
    message: String,
    notify: Notify,
}

/// What a step has led to.
pub enum Step {
    /// The next is due after this time.
    Wait(Duration),
    Started,
    /// The recording has ended. Its tables are lost if the module has gone.
    Ended(Option<Box<Recording>>),
}

impl Watch {
    /// Fails if the module cannot be used now. Later it may come and go.
    pub fn new(bound: u64, notify: Notify) -> Result<Self> {
        let scope = Scope {
            lean: Some(bound),
            ..Scope::default()
        };
        Ok(Self {
            state: State::Waiting(open(&scope)?),
            scope,
            message: String::new(),
            notify,
        })
    }

    pub fn is_tracing(&self) -> bool {
        matches!(self.state, State::Tracing(_))
    }

    pub fn step(&mut self) -> Step {
        let outcome = match mem::replace(&mut self.state, State::Closed) {
            State::Closed => open(&self.scope).and_then(|descriptor| self.attach(descriptor)),
            State::Waiting(descriptor) => self.attach(descriptor),
            State::Tracing(mut session) => match session.learn() {
                Some(period) => {
                    self.state = State::Tracing(session);
                    Ok(Step::Wait(period))
                }
                None => Ok(Step::Ended(self.finish(session).map(Box::new))),
            },
        };
        outcome.unwrap_or_else(|error| {
            self.say(format!("not tracing: {error:#}"));
            Step::Wait(RETRY_PERIOD)
        })
    }

    fn finish(&mut self, session: ModuleSession) -> Option<Recording> {
        self.message.clear();
        // The next step tells of an unload, in plainer words.
        let report = |error: &anyhow::Error| {
            if error.downcast_ref() != Some(&Errno::IO) {
                (self.notify)(format_args!("the last interval is lost: {error:#}"));
            }
        };
        session.finish(|| {}).inspect_err(report).ok()
    }

    fn attach(&mut self, descriptor: Descriptor) -> Result<Step> {
        match descriptor.send("attach 0") {
            Ok(()) => {
                let session = ModuleSession::start(descriptor, &self.scope, self.notify)?;
                self.state = State::Tracing(session);
                self.say("tracing".to_owned());
                Ok(Step::Started)
            }
            Err(Errno::BUSY) => {
                self.state = State::Waiting(descriptor);
                diagnosis::ftrace_enabled()?;
                self.say(
                    "not tracing while a recording runs or the tracer's switch is on".to_owned(),
                );
                Ok(Step::Wait(RETRY_PERIOD))
            }
            // The module has been unloaded, and the next step tells whether it is back.
            Err(Errno::IO) => Ok(Step::Wait(Duration::ZERO)),
            Err(error) => Err(error).context("cannot turn the tracer on"),
        }
    }

    fn say(&mut self, message: String) {
        if message != self.message {
            (self.notify)(format_args!("{message}"));
            self.message = message;
        }
    }

    /// The running recording so far, if there is one.
    pub fn read(&self) -> Result<Option<Recording>> {
        match &self.state {
            State::Tracing(session) => session.read().map(Some),
            _ => Ok(None),
        }
    }
}

fn open(scope: &Scope) -> Result<Descriptor> {
    let descriptor = diagnosis::module_file(tracer::FILE)?;
    scope.send(&descriptor)?;
    descriptor
        .send("yield")
        .context("cannot set up the recording")?;
    Ok(descriptor)
}
