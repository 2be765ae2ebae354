//! As much of an MQTT 3.1.1 broker as simulated devices need, so that they run where none is installed.
//!
//! It has retained messages, last wills and keepalives. It keeps no sessions, checks no login, and delivers at QoS 0.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rumqttc::mqttbytes::Error;
use rumqttc::{
    ConnAck, Connect, ConnectReturnCode, Packet, Protocol, PubAck, Publish, QoS, SubAck, SubscribeReasonCode,
    UnsubAck, matches,
};

const MAX_PACKET_BYTES: usize = 1 << 20;
const MAX_CLIENTS: usize = 128;
/// Further topics are delivered, but not retained.
const MAX_RETAINED: usize = 256;

pub(super) struct Broker {
    listener: TcpListener,
    clients: Vec<Client>,
    retained: BTreeMap<String, Publish>,
}

struct Client {
    stream: TcpStream,
    input: BytesMut,
    connect: Option<Connect>,
    filters: Vec<String>,
    heard_at: Instant,
    is_lost: bool,
}

impl Broker {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, clients: Vec::new(), retained: BTreeMap::new() })
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.clients.iter().map(|client| client.stream.as_fd()).chain([self.listener.as_fd()])
    }

    /// When the first client's keepalive runs out.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.clients.iter().filter_map(Client::lost_at).min()
    }

    /// Deals with what has arrived, and returns the messages that it has published, wills included.
    pub(super) fn serve(&mut self, now: Instant) -> Vec<Publish> {
        while let Ok((stream, _)) = self.listener.accept() {
            let is_set_up = stream.set_nonblocking(true).and(stream.set_nodelay(true)).is_ok();
            if is_set_up && self.clients.len() < MAX_CLIENTS {
                let (input, filters) = Default::default();
                self.clients.push(Client {
                    stream,
                    input,
                    connect: None,
                    filters,
                    heard_at: now,
                    is_lost: false,
                });
            }
        }
        let mut published = Vec::new();
        for number in 0..self.clients.len() {
            for packet in self.clients[number].read(now) {
                published.extend(self.handle(number, packet));
            }
        }
        let lost = self.clients.extract_if(.., |client| client.is_lost);
        let wills = lost.filter_map(|client| client.connect?.last_will);
        published.extend(wills.map(|will| message(will.topic, will.message.into(), will.retain)));
        published.iter().for_each(|message| self.publish(message));
        published
    }

    fn handle(&mut self, number: usize, packet: Packet) -> Option<Publish> {
        if let Packet::Connect(new) = &packet {
            let is_replaced = |old: &Connect| !new.client_id.is_empty() && old.client_id == new.client_id;
            self.clients.iter_mut().for_each(|it| it.is_lost |= it.connect.as_ref().is_some_and(is_replaced));
        }
        let client = &mut self.clients[number];
        match packet {
            Packet::Connect(connect) if connect.protocol == Protocol::V4 => {
                client.connect = Some(connect);
                client.send(&Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, false)));
            }
            _ if client.connect.is_none() => client.refuse(),
            Packet::Publish(publish) if publish.qos != QoS::ExactlyOnce => {
                if publish.qos == QoS::AtLeastOnce {
                    client.send(&Packet::PubAck(PubAck::new(publish.pkid)));
                }
                return Some(message(publish.topic, publish.payload.into(), publish.retain));
            }
            Packet::Subscribe(subscribe) => {
                let granted = vec![SubscribeReasonCode::Success(QoS::AtMostOnce); subscribe.filters.len()];
                client.send(&Packet::SubAck(SubAck::new(subscribe.pkid, granted)));
                for filter in subscribe.filters {
                    let retained = self.retained.values().filter(|it| matches(&it.topic, &filter.path));
                    retained.for_each(|message| client.send(&Packet::Publish(message.clone())));
                    client.filters.push(filter.path);
                }
            }
            Packet::Unsubscribe(unsubscribe) => {
                client.filters.retain(|filter| !unsubscribe.topics.contains(filter));
                client.send(&Packet::UnsubAck(UnsubAck::new(unsubscribe.pkid)));
            }
            Packet::PingReq => client.send(&Packet::PingResp),
            Packet::Disconnect => (client.connect, client.is_lost) = (None, true),
            _ => client.is_lost = true,
        }
        None
    }

    pub(super) fn publish(&mut self, message: &Publish) {
        if message.retain {
            self.retained.remove(&message.topic);
            if !message.payload.is_empty() && self.retained.len() < MAX_RETAINED {
                self.retained.insert(message.topic.clone(), message.clone());
            }
        }
        let live = Packet::Publish(Publish { retain: false, ..message.clone() });
        for client in &mut self.clients {
            if client.filters.iter().any(|filter| matches(&message.topic, filter)) {
                client.send(&live);
            }
        }
    }
}

pub(super) fn message(topic: String, payload: Vec<u8>, retain: bool) -> Publish {
    Publish { retain, ..Publish::new(topic, QoS::AtMostOnce, payload) }
}

impl Client {
    fn lost_at(&self) -> Option<Instant> {
        let seconds = self.connect.as_ref().map(|it| it.keep_alive).filter(|seconds| *seconds > 0)?;
        Some(self.heard_at + Duration::from_secs(seconds.into()).mul_f32(1.5))
    }

    fn read(&mut self, now: Instant) -> Vec<Packet> {
        let mut buffer = [0; 4096];
        match self.stream.read(&mut buffer) {
            Ok(length @ 1..) => {
                self.input.extend_from_slice(&buffer[..length]);
                self.heard_at = now;
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                self.is_lost |= self.lost_at().is_some_and(|at| at <= now);
            }
            _ => self.is_lost = true,
        }
        let mut packets = Vec::new();
        while !self.is_lost {
            match Packet::read(&mut self.input, MAX_PACKET_BYTES) {
                Ok(packet) => packets.push(packet),
                Err(Error::InsufficientBytes(_)) => break,
                Err(_) if self.connect.is_none() => self.refuse(),
                Err(_) => self.is_lost = true,
            }
        }
        packets
    }

    /// Turns away a client that does not open with the CONNECT of version 3.1.1.
    fn refuse(&mut self) {
        self.send(&Packet::ConnAck(ConnAck::new(ConnectReturnCode::RefusedProtocolVersion, false)));
        self.is_lost = true;
    }

    /// A client that has let its socket fill up is dropped.
    fn send(&mut self, packet: &Packet) {
        let mut bytes = BytesMut::new();
        self.is_lost = self.is_lost
            || packet.write(&mut bytes, usize::MAX).is_err()
            || self.stream.write_all(&bytes).is_err();
    }
}
