//! What a transport implements, and the types that pass between it and the device layer.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::guard::GuardCopy;
use skillrt_safety::{Epoch, Grant};
use tokio::runtime::Handle;

use super::link::LinkError;

/// The types of one kind of link.
pub(crate) trait Protocol: Sized + Send + Sync + 'static {
    /// What a request says.
    type Body: PartialEq + Send + Sync;
    /// What a device says. It is turned into a skill's value only later, by the caller.
    type Message: Clone + Send;
    /// Recognises a reply that does not say what it answers. Two are equal if their replies could be confused.
    type Pattern: PartialEq + Send + Sync;

    /// Whether `message` is a good or a bad reply to a request. `None` if it is no reply to it.
    ///
    /// `position` is how many bytes the device had sent when the request went out. Earlier input cannot be its reply.
    fn judge(
        _: &Self::Pattern,
        _message: &Self::Message,
        _position: u64,
    ) -> Option<Result<(), ConnectorError>> {
        None
    }
}

/// Opens connections to one device.
pub(crate) trait Transport: Protocol {
    type Connection: Connection<Self>;

    fn rules(&self) -> ReplyRules<Self>;

    /// Makes one attempt. It runs at ordinary priority, so it may shake hands at length. The descriptors that it
    /// opens belong on `reader`, the runtime that will serve the connection.
    fn connect(&self, reader: &Handle) -> impl Future<Output = Result<Opened<Self>, LinkError>> + Send;

    /// The result that these messages, of which there is at least one, stand for.
    fn decode(&self, tool: &str, messages: &[Self::Message]) -> Result<Value, ConnectorError>;
}

/// What a transport's entry says about its replies.
pub(crate) struct ReplyRules<P: Protocol> {
    pub delivery: Delivery,
    pub stop: Awaits<P::Pattern>,
    pub keepalive: Awaits<P::Pattern>,
    /// How long a keepalive may go unanswered. By default, its interval or the stop budget, whichever is longer.
    pub keepalive_timeout: Option<Duration>,
    /// How long a reply is still expected once nobody waits for it. By default, a second.
    pub late_reply: Option<Duration>,
    /// The replies of the tools that are not read-only. A spare one of these would pass for a command's.
    pub acknowledgements: Vec<P::Pattern>,
}

/// How messages get to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// In order, through a [`Writer`].
    Direct,
    /// In order, through a broker, which reports each as [`Event::Delivered`].
    Brokered,
    /// Each on its own way, so that a stop can overtake a command.
    #[cfg_attr(not(feature = "web"), allow(dead_code, reason = "only services are reached in this way"))]
    Unordered,
}

/// A connection that has just been made.
pub(crate) struct Opened<T: Transport> {
    pub connection: T::Connection,
    /// Present for [`Delivery::Direct`]. Without it, [`Connection::send`] is used.
    pub writer: Option<Box<dyn Writer<T>>>,
    pub guard_copy: Option<GuardCopy>,
}

/// One open connection, in the hands of the link's task.
pub(crate) trait Connection<P: Protocol>: Send + Sized + 'static {
    /// Waits for input, and adds what it means to `events`, which may be nothing. It does a bounded amount of work, and
    /// is cancel safe.
    fn read(&mut self, events: &mut Vec<Event<P>>) -> impl Future<Output = Result<(), LinkError>> + Send;

    /// Sends without waiting, and returns the input's position. `None` if there is no room, which a stop never gets.
    fn send(&mut self, _message: &Outgoing<P>) -> Option<u64> {
        None
    }

    /// When what has been read will count as a whole message, unless more comes first.
    fn incomplete_until(&self) -> Option<Instant> {
        None
    }

    /// Nobody wants the answer to this call any more.
    fn cancel(&mut self, _call_id: CallId) {}

    /// Whether it may yet report [`Event::Overtaken`] for a command that has not been answered in time.
    fn has_late_command(&self) -> bool {
        false
    }

    /// The same for any unanswered command, late or not. The link stays open meanwhile.
    fn has_open_command(&self) -> bool {
        false
    }

    /// Disconnects in good order. It is called only if the device is known to be stopped. Otherwise the connection is just dropped.
    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// The sending half of a port. It is called under the safety lock, so it never blocks, and allocates for no stop.
pub(crate) trait Writer<P: Protocol>: Send {
    /// Calls `sending` with the input's position just before the first byte goes out.
    ///
    /// [`io::ErrorKind::WouldBlock`] means that nothing of a call was taken. For a stop, see [`skillrt_safety::Wire`].
    fn write(&mut self, message: &Outgoing<P>, sending: &mut dyn FnMut(u64)) -> io::Result<()>;

    /// Writes what the port did not take of the last message. `WouldBlock` means that some is still left.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// See [`skillrt_safety::Wire::discard_unsent`]. Only a bus has anything to drop: a port takes a command whole.
    fn discard_unsent(&mut self) {}
}

/// Identifies one call. It is unique across connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallId(pub u32);

/// What a message was sent for, so that its answer can be matched to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Call(CallId),
    Stop(Epoch),
    /// A stop that the safety core has not asked for, after this many commands have arrived late.
    ExtraStop(Epoch, u64),
    Keepalive,
}

/// What a call does, which decides whether it may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It changes nothing.
    Read,
    /// It changes something, on a device that is no actuator.
    Write,
    /// It goes through a run's gate, and a stop ends it.
    Command,
}

/// How a request is answered.
pub(crate) enum Awaits<T> {
    /// It is not.
    Nothing,
    /// By an [`Event::Answer`] that names it.
    Label,
    /// By one [`Event::Message`] for each of these, in order.
    Patterns(Arc<[T]>),
}

impl<T> Awaits<T> {
    pub(crate) fn patterns(&self) -> &[T] {
        if let Self::Patterns(patterns) = self { patterns } else { &[] }
    }

    /// Whether a reply to one could be taken for a reply to the other.
    pub(super) fn is_like(&self, other: &[T]) -> bool
    where
        T: PartialEq,
    {
        self.patterns().iter().any(|pattern| other.contains(pattern))
    }
}

impl<T> Clone for Awaits<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Nothing => Self::Nothing,
            Self::Label => Self::Label,
            Self::Patterns(patterns) => Self::Patterns(Arc::clone(patterns)),
        }
    }
}

/// One call of one tool, checked and ready to send.
pub(crate) struct Request<P: Protocol> {
    pub tool: String,
    pub effect: Effect,
    pub body: P::Body,
    pub awaits: Awaits<P::Pattern>,
    /// The protocol's own limit on the wait for the answer, beside the op's.
    pub timeout: Option<Duration>,
    /// Whether the age of its answer is counted from now. It then takes no answer to an earlier, equal read.
    pub is_timed: bool,
}

/// A message on its way to the wire.
pub(crate) enum Outgoing<P: Protocol> {
    /// A command has the grant under which it may move the machine.
    Call(CallId, Arc<Request<P>>, Option<Grant>),
    Stop(Epoch),
    /// See [`Source::ExtraStop`].
    ExtraStop(Epoch, u64),
    Keepalive(Grant),
}

impl<P: Protocol> Outgoing<P> {
    pub(crate) fn source(&self) -> Source {
        match *self {
            Self::Call(call_id, ..) => Source::Call(call_id),
            Self::Stop(epoch) => Source::Stop(epoch),
            Self::ExtraStop(epoch, late_arrivals) => Source::ExtraStop(epoch, late_arrivals),
            Self::Keepalive(_) => Source::Keepalive,
        }
    }
}

/// What a transport has made of its input.
pub(crate) enum Event<P: Protocol> {
    /// It may be a reply, and does not say to what.
    Message(P::Message),
    /// The answer to this source. `None` if that holds no value.
    Answer(Source, Result<Option<P::Message>, ConnectorError>),
    /// The message of this source has got so far that no later one can overtake it.
    Delivered(Source),
    /// The newest value of a tool whose values are pushed. The age of a retained one is unknown.
    Reading { tool: String, message: P::Message, is_retained: bool },
    /// A device that streams has sent this line, which fits no pattern of its entry.
    Unrecognized(String),
    /// The device has announced a fault in these `text`, with the input at `position`.
    Fault { text: String, position: u64 },
    /// The device has stopped by itself, for this reason.
    StoppedItself(String),
    /// The device may have carried out a command after the stop that was to end it.
    #[cfg_attr(not(feature = "modbus"), allow(dead_code, reason = "only a bus knows of this"))]
    Overtaken,
    /// The device has started anew, with the input at `position`. Its `banner` may confirm a stop that is a reset.
    Restarted { banner: P::Message, position: u64 },
}
