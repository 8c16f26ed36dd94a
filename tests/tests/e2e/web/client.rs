//! A browser without JavaScript: a cookie, links and forms.

use std::io::{Read, Write};
use std::net::TcpStream;

use lantern_tests::{Lab, Machine, PATIENCE, wait_for_some};

#[derive(Clone)]
pub struct Browser {
    address: String,
    pub cookie: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Browser {
    pub fn anonymous(lab: &Lab) -> Self {
        Self { address: lab.web(), cookie: String::new() }
    }

    /// The path of a fresh login link of that machine's operator.
    pub fn link(lab: &Lab, machine: &Machine) -> String {
        let link = machine.cli(&["dashboard"]).ok().text();
        link.trim().strip_prefix(&format!("http://{}", lab.web())).expect("a link to the dashboard").to_owned()
    }

    pub fn logged_in(lab: &Lab) -> Self {
        Self::through(lab, &Self::link(lab, &lab.bench))
    }

    pub fn through(lab: &Lab, link: &str) -> Self {
        let reply = Self::anonymous(lab).get(link).is(303);
        Self { address: lab.web(), cookie: reply.header("set-cookie").split(';').next().unwrap().to_owned() }
    }

    /// HTTP/1.0, so that the body is all that follows the head.
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let length = body.len().to_string();
        let usual = [
            ("Host", self.address.as_str()),
            ("Cookie", &self.cookie),
            ("Content-Type", "application/x-www-form-urlencoded"),
            ("Content-Length", &length),
        ];
        let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let lines: String = usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n{lines}\r\n{body}").as_bytes()).unwrap();
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").expect("an HTTP reply");
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> Reply {
        self.get(path).is(200)
    }

    #[track_caller]
    pub fn wait(&self, path: &str, words: &str) -> Reply {
        wait_for_some(&format!("{path} to say {words:?}"), || Some(self.get(path)).filter(|r| r.text().contains(words)))
    }

    /// Opens a confirmation, and sends its form with `fields`.
    #[track_caller]
    pub fn confirm(&self, path: &str, fields: &str) -> Reply {
        self.post(path, &format!("{}&{fields}", self.page(path).hidden_fields()))
    }

    pub fn post(&self, path: &str, form: &str) -> Reply {
        self.send("POST", path, &[("Origin", &format!("http://{}", self.address))], form)
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// Empty if it has none.
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    #[track_caller]
    pub fn leads_to(self) -> String {
        self.is(303).header("location").to_owned()
    }

    /// What a reader sees: no tags, and single spaces.
    pub fn text(&self) -> String {
        let parts = self.body.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
        parts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "expected {words:?} in: {}", self.text());
        self
    }

    #[track_caller]
    pub fn lacks(self, markup: &str) -> Self {
        assert!(!self.body.contains(markup), "did not expect {markup:?} in: {}", self.body);
        self
    }

    /// The targets of its links that start so.
    pub fn links(&self, start: &str) -> Vec<String> {
        let targets = self.body.split(" href=\"").skip(1).filter_map(|rest| rest.split('"').next());
        targets.map(|target| target.replace("&amp;", "&")).filter(|target| target.starts_with(start)).collect()
    }

    pub fn hidden_fields(&self) -> String {
        let fields = self.body.split("<input type=\"hidden\" name=\"").skip(1).filter_map(|rest| {
            let (name, rest) = rest.split_once("\" value=\"")?;
            Some(format!("{name}={}", rest.split('"').next()?))
        });
        fields.collect::<Vec<_>>().join("&")
    }
}
