//! The link. Each session is an ordered stream, so a lost message ends it. Beyond what a real stream
//! does, a message can come twice, and can come long after its session, or its receiver, has ended.

use lantern_proto::v1::{from_agent, to_agent};

use super::history::Fact;
use super::weather::{Fault, Flaw};
use super::world::{Event, World};
use super::{agent, coordinator};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Session {
    pub agent: usize,
    pub number: usize,
}

#[derive(Clone)]
pub enum Packet {
    Up(from_agent::Message),
    Down(to_agent::Message),
}

pub struct Arrival {
    session: Session,
    packet: Packet,
    repeat: bool,
}

pub struct Link {
    /// For each session that is not cut: when its last message arrives, going up and going down.
    streams: Vec<(Session, Option<[i64; 2]>)>,
    parted_until_ms: Vec<i64>,
}

impl Link {
    pub fn new(agents: usize) -> Self {
        Self { streams: Vec::new(), parted_until_ms: vec![0; agents] }
    }
}

impl Packet {
    /// Whether it is about a dispatch. Greetings and offers only mean anything in their place in a stream.
    fn can_stray(&self) -> bool {
        !matches!(
            self,
            Self::Up(from_agent::Message::Hello(_) | from_agent::Message::Offer(_))
                | Self::Down(to_agent::Message::Welcome(_))
        )
    }

    fn describe(&self, session: Session) -> String {
        let (what, dispatch) = match self {
            Self::Up(from_agent::Message::Finished(finished)) => ("finished", finished.dispatch.as_ref()),
            Self::Up(from_agent::Message::Hello(_)) => ("hello", None),
            Self::Up(_) => ("offer", None),
            Self::Down(to_agent::Message::Start(start)) => ("start", start.dispatch.as_ref()),
            Self::Down(to_agent::Message::Query(query)) => ("query", query.dispatch.as_ref()),
            Self::Down(to_agent::Message::Cancel(cancel)) => {
                ("cancel", cancel.query.as_ref().and_then(|query| query.dispatch.as_ref()))
            }
            Self::Down(to_agent::Message::Acknowledge(dispatch)) => ("acknowledge", Some(dispatch)),
            Self::Down(_) => ("welcome", None),
        };
        let dispatch = dispatch.map(|dispatch| format!(" {}.{}", dispatch.run, dispatch.number)).unwrap_or_default();
        format!("{what}{dispatch}, on session {} of fly-{}", session.number, session.agent)
    }
}

impl World {
    pub fn dial(&mut self, agent: usize) -> Option<Session> {
        let session = Session { agent, number: self.link.streams.len() };
        (self.link.parted_until_ms[agent] <= self.now_ms).then(|| {
            self.link.streams.push((session, Some([0; 2])));
            session
        })
    }

    pub fn send(&mut self, session: Session, packet: Packet) {
        let Some(mut last_ms) = self.link.streams[session.number].1 else { return };
        if self.strikes(Fault::Loss) {
            self.record(Fact::Note("messages lost", packet.describe(session)));
            if self.flaw != Some(Flaw::LeakyStream) || !packet.can_stray() {
                self.cut(session);
            }
            return;
        }
        let mut delay_ms = 1..30;
        if self.strikes(Fault::Delay) {
            self.record(Fact::Note("messages delayed", packet.describe(session)));
            delay_ms = 500..8000;
        }
        let way = usize::from(matches!(packet, Packet::Down(_)));
        last_ms[way] = last_ms[way].max(self.now_ms + self.rng.i64(delay_ms));
        self.link.streams[session.number].1 = Some(last_ms);
        self.at(last_ms[way], Event::Arrival(Arrival { session, packet: packet.clone(), repeat: false }));
        if packet.can_stray() && self.strikes(Fault::Repeat) {
            let latest_ms = self.pick(&[5, 500, 30_000]);
            let again_ms = last_ms[way] + self.rng.i64(0..latest_ms);
            self.at(again_ms, Event::Arrival(Arrival { session, packet, repeat: true }));
        }
    }

    pub fn arrive(&mut self, Arrival { session, packet, repeat }: Arrival) {
        let ended = self.link.streams[session.number].1.is_none();
        if ended && !(packet.can_stray() && self.rng.bool()) {
            return;
        }
        let kind = match (ended, repeat) {
            (true, _) => "messages from an ended session",
            (false, true) => "messages repeated",
            (false, false) => "messages delivered",
        };
        self.record(Fact::Note(kind, packet.describe(session)));
        self.now(match packet {
            Packet::Up(message) => {
                Event::Coordinator(coordinator::Event::Input(coordinator::Input::Received(session, message)))
            }
            Packet::Down(message) => Event::Agent(session.agent, agent::Event::Received(session, message)),
        });
    }

    /// Each end notices in its own time: at once, or when it misses its heartbeats.
    pub fn cut(&mut self, session: Session) {
        if self.link.streams[session.number].1.take().is_none() {
            return;
        }
        let closed = Event::Coordinator(coordinator::Event::Input(coordinator::Input::Closed(session)));
        for event in [closed, Event::Agent(session.agent, agent::Event::Closed(session))] {
            let latest_ms = self.pick(&[50, 50, 50, 15_000]);
            self.after(1..latest_ms, event);
        }
    }

    /// Cuts the sessions of one agent, or of all.
    pub fn cut_all(&mut self, agent: Option<usize>) {
        let open = self
            .link
            .streams
            .iter()
            .filter(|(session, stream)| stream.is_some() && agent.is_none_or(|agent| agent == session.agent));
        open.map(|(session, _)| *session).collect::<Vec<_>>().into_iter().for_each(|session| self.cut(session));
    }

    pub fn partition(&mut self) {
        let agent = self.any_agent();
        let lasting_ms = self.rng.i64(100..30_000);
        self.record(Fact::Note("partitions", format!("fly-{agent}, for {lasting_ms} ms")));
        self.link.parted_until_ms[agent] = self.now_ms + lasting_ms;
        self.cut_all(Some(agent));
    }
}
