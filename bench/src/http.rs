//! A minimal HTTP/1.1 client and server: one blocking connection, which is kept open.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::WAIT_TIMEOUT;

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn open(port: u16) -> Result<Self> {
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_read_timeout(Some(WAIT_TIMEOUT))?;
        Self::over(socket)
    }

    fn over(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    /// Fires an event, which must be accepted. Returns the moment just before it was sent.
    pub(crate) fn fire(&mut self, event: &str) -> Result<Instant> {
        let sent =
            self.send("POST /event HTTP/1.1", &format!(r#"{{"event_name":"{event}","params":{{}}}}"#))?;
        self.answer().map(|_| sent)
    }

    /// Runs a stored skill to its end, and returns its result.
    pub(crate) fn execute(&mut self, skill: &str) -> Result<Value> {
        let params = json!({ "name": "execute_skill", "arguments": { "name": skill } });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        self.send("POST /rpc HTTP/1.1", &call.to_string())?;
        let answer: Value = serde_json::from_str(&self.answer()?)?;
        let result = answer["result"]["content"][0]["text"].as_str();
        Ok(serde_json::from_str(result.with_context(|| format!("{skill} did not run: {answer}"))?)?)
    }

    /// The sum of the series whose name and labels start with `prefix`.
    pub(crate) fn metric(&mut self, prefix: &str) -> Result<usize> {
        self.send("GET /metrics HTTP/1.1", "")?;
        let page = self.answer()?;
        let series = page.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<usize>()?)).sum()
    }

    fn answer(&mut self) -> Result<String> {
        let (status, body) = self.receive()?;
        ensure!(status.starts_with("HTTP/1.1 200"), "{}: {body}", status.trim_end());
        Ok(body)
    }

    fn send(&mut self, first_line: &str, body: &str) -> Result<Instant> {
        let headers =
            format!("host: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        let message = format!("{first_line}\r\n{headers}\r\n\r\n{body}");
        let at = Instant::now();
        self.0.get_mut().write_all(message.as_bytes())?;
        Ok(at)
    }

    /// Returns a message's first line and its body.
    fn receive(&mut self) -> Result<(String, String)> {
        let (first_line, mut length) = (self.line()?, None);
        while let Some((name, value)) = self.line()?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                length = Some(value.trim().parse()?);
            }
        }
        let body = match length {
            Some(length) => self.text(length)?,
            None => self.chunks()?,
        };
        Ok((first_line, body))
    }

    fn chunks(&mut self) -> Result<String> {
        let mut body = String::new();
        loop {
            let length = usize::from_str_radix(self.line()?.trim_end(), 16)?;
            body += &self.text(length)?;
            self.line()?;
            if length == 0 {
                return Ok(body);
            }
        }
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line)? > 0, "the connection was closed");
        Ok(line)
    }

    fn text(&mut self, length: usize) -> Result<String> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes)?;
        Ok(String::from_utf8(bytes)?)
    }
}

/// A floor: a connection to a thread that does `react` for each request, and then answers it.
pub(crate) fn bare_server(react: impl Fn() -> Result<()> + Send + 'static) -> Result<Connection> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = Connection::open(listener.local_addr()?.port())?;
    let mut server = Connection::over(listener.accept()?.0)?;
    thread::spawn(move || -> Result<()> {
        loop {
            server.receive()?;
            react()?;
            server.send("HTTP/1.1 200 OK", "{}")?;
        }
    });
    Ok(client)
}
