//! Seeded requests: ordinary traffic from browsers and programs, and traffic that triggers each rule family.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Map, Value, json};

pub(super) const HOST: &str = "shop.example";
/// The bodies with which the backend answers `/page/N`.
pub(super) const PAGES: [&str; 7] = [
    "<html><body>All is well.</body></html>",
    "<html><title>Index of /a</title><body><h1>Index of /a</h1></body></html>",
    "You have an error in your SQL syntax; check the manual that corresponds to your MySQL server version",
    "java.lang.NullPointerException at org.apache.catalina.core.StandardWrapper",
    "<b>Fatal error</b>: Call to undefined function a() <?php echo 1;",
    "Microsoft OLE DB Provider for SQL Server (0x80040e31)<br>Timeout expired<br>",
    "ORA-00933: the command is not properly ended",
];

pub(super) struct Traffic {
    random: Rng,
    sections: HashMap<&'static str, Vec<&'static str>>,
}

#[derive(Default)]
struct Request {
    method: String,
    path: String,
    query: Vec<String>,
    headers: Vec<String>,
    body: Option<String>,
}

impl Request {
    /// Adds a header, replacing any header of the same name.
    fn set(&mut self, header: String) {
        let name = header.split_inclusive(':').next().unwrap();
        self.headers.retain(|other| !other.starts_with(name));
        self.headers.push(header);
    }

    fn post(&mut self, kind: &str, body: String) {
        self.set(format!("Content-Type: {kind}"));
        self.method = "POST".to_owned();
        self.body = Some(body);
    }
}

fn escaped(text: &str, kept: &[u8]) -> String {
    let one = |byte: u8| match byte.is_ascii_alphanumeric() || kept.contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(one).collect()
}

fn in_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;").replace(['\0', '\r'], "")
}

fn in_header(text: &str) -> String {
    text.replace(|letter: char| letter.is_control(), " ").trim().to_owned()
}

impl Traffic {
    pub(super) fn new(seed: u64) -> Self {
        let sections = include_str!("phrases.txt").split("\n\n[").skip(1).map(|section| {
            let (name, lines) = section.split_once("]\n").unwrap();
            (name, lines.lines().collect())
        });
        Self { random: Rng::with_seed(seed), sections: sections.collect() }
    }

    fn expand(&mut self, text: &str) -> String {
        let mut out = String::new();
        let mut depth = 0;
        let mut choices = Vec::<String>::new();
        for letter in text.chars() {
            depth -= usize::from(letter == '»');
            match (letter, depth) {
                ('«', 0) | ('¦', 1) => choices.push(String::new()),
                ('»', 0) => {
                    let chosen = self.random.choice(std::mem::take(&mut choices)).unwrap();
                    out += &match chosen
                        .strip_prefix('@')
                        .filter(|name| self.sections.contains_key(name))
                    {
                        Some(name) => self.any(name),
                        None => self.expand(&chosen),
                    };
                }
                ('␀'..='␟', 0) => {
                    out.extend(char::from_u32(u32::from(letter) - u32::from('␀')))
                }
                (_, 0) => out.push(letter),
                _ => choices.last_mut().unwrap().push(letter),
            }
            depth += usize::from(letter == '«');
        }
        out
    }

    fn any(&mut self, section: &str) -> String {
        let line = *self.random.choice(&self.sections[section]).unwrap();
        self.expand(line)
    }

    fn form(&mut self, fields: &[(String, String)]) -> Vec<String> {
        let kept: &[u8] =
            self.random.choice([&b"-_.* "[..], b"-_.~", b"-_.~!$'()*,/:;@[] "]).unwrap();
        let pair = |(name, value): &(String, String)| {
            format!("{}={}", escaped(name, kept), escaped(value, kept))
        };
        fields.iter().map(|field| pair(field).replace(' ', "+")).collect()
    }

    fn json(&mut self, fields: &[(String, String)]) -> String {
        let mut object = Map::new();
        for (name, value) in fields {
            let value = match self.random.u8(..6) {
                0 => json!([value, self.random.u16(..), null]),
                1 => json!({"text": value, "weight": 1.5, "seen": true}),
                2 => json!([{"id": 1, "tags": [value]}]),
                _ => json!(value),
            };
            object.insert(name.clone(), value);
        }
        let value = Value::from(object);
        if self.random.bool() { value.to_string() } else { format!("{value:#}") }
    }

    fn xml(&mut self, fields: &[(String, String)]) -> String {
        let mut text = self
            .expand("«¦<?xml version=\"1.0\" encoding=\"UTF-8\"?>␊»<order«¦ xmlns=\"urn:shop\"»>");
        for (name, value) in fields {
            text += &match self.random.u8(..4) {
                0 => format!("<field name=\"{}\" value=\"{}\"/>", in_xml(name), in_xml(value)),
                1 => format!("<note><![CDATA[{}]]></note>", value.replace(['\0', '\r', ']'], "")),
                _ => format!("\n  <item>{}</item>", in_xml(value).replace('>', "&gt;")),
            };
        }
        text + "</order>"
    }

    fn multipart(&mut self, request: &mut Request, fields: &[(String, String)], is_odd: bool) {
        let boundary = format!("----FormBoundary{:x}", self.random.u64(..));
        let mut body = String::new();
        for (name, value) in fields {
            let name = in_header(name).replace(['"', '\\', '\''], "_");
            // libmodsecurity loses a field's line ends, which the test of known differences shows.
            let value = value.replace(['\r', '\n'], " ");
            let more = if is_odd && self.random.u8(..4) == 0 {
                self.any("odd part") + "\r\n"
            } else {
                String::new()
            };
            body += &format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n{more}\r\n{value}\r\n"
            );
        }
        if self.random.bool() {
            let name = self.any("filename");
            let content = self.any("sentence");
            body += &format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"upload\"; filename=\"{name}\"\r\n"
            );
            body += &format!("Content-Type: application/octet-stream\r\n\r\n{content}\r\n");
        }
        request.post(
            &format!("multipart/form-data; boundary={boundary}"),
            format!("{body}--{boundary}--\r\n"),
        );
    }

    fn carry(&mut self, request: &mut Request, fields: &[(String, String)], is_odd: bool) {
        match self.random.u8(..10) {
            0..4 => request.query = self.form(fields),
            4..6 => request.post("application/x-www-form-urlencoded", self.form(fields).join("&")),
            6..8 => {
                request.post(&self.expand("application/json«¦; charset=utf-8»"), self.json(fields))
            }
            8 => request.post(
                &self.expand("«text/xml¦application/xml¦application/soap+xml»"),
                self.xml(fields),
            ),
            _ => self.multipart(request, fields, is_odd),
        }
    }

    fn ordinary(&mut self) -> Request {
        let is_program = self.random.u8(..3) == 0;
        let headers = self.expand(if is_program {
            "User-Agent: «@program»␊Accept: «*/*¦application/json»«¦␊Authorization: Bearer eyJhbGciOiJub25lIn0.e30.c2ln»"
        } else {
            "User-Agent: «@browser»␊Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8␊\
             Accept-Language: en-GB,en;q=0.5␊Accept-Encoding: gzip, deflate, br␊Sec-Fetch-Mode: navigate\
             «¦␊Referer: https://«shop¦search».example«@path»»«¦␊Cookie: «@cookie»¦␊Cookie: «@cookie»; «@cookie»; «@cookie»»"
        });
        let mut request =
            Request { method: "GET".to_owned(), path: self.any("path"), ..Request::default() };
        request.headers.extend([format!("Host: {HOST}"), "Connection: close".to_owned()]);
        request.headers.extend(headers.lines().map(str::to_owned));
        request
    }

    fn disguised(&mut self, text: String) -> String {
        match self.random.u8(..12) {
            0 => escaped(&text, b""),
            1 => text.to_uppercase(),
            2 => format!("{} {text}", self.any("sentence")),
            3 => text.replace('<', "&#x3c;").replace('\'', "&#39;").replace('(', "%28"),
            _ => text,
        }
    }

    /// Makes a part of the request other than its fields unusual, such as a header, the path or the method.
    fn bend(&mut self, request: &mut Request, attack: &str) {
        match self.random.u8(..12) {
            0 | 1 => {
                request.set(format!("Cookie: a=b; pick={}", escaped(attack, b"-_.'()<>=/*|$")))
            }
            2 | 3 => request.set(self.expand("«User-Agent¦Referer¦X-Note»: ") + &in_header(attack)),
            4 | 5 => request.set(self.any("odd header")),
            6 => request.path = self.any("odd path"),
            7 => request.method = self.expand("«PUT¦DELETE¦PATCH¦OPTIONS¦PROPFIND¦GET¦POST¦HEAD»"),
            8 => request.post(&self.any("odd type"), json!({"text": attack}).to_string()),
            9 => request.path = format!("/page/{}", self.random.usize(..PAGES.len())),
            10 => request
                .query
                .push(self.expand("«a=%¦a=%u0041¦%zz=1¦a=%ff%fe¦a¦=b¦&¦a=1&a=2¦a=%25%32%37»")),
            _ => match self.random.u8(..4) {
                0 => request
                    .post("application/json", self.expand("«{\"a\":¦{a:1}¦[1,]¦{\"a\":1}x¦[01]»")),
                1 => request
                    .post("text/xml", self.expand("«<a>¦<a></b>¦a¦<a b=c/>¦<a>&b;</a>¦<a/><b/>»")),
                2 => request.post(
                    "multipart/form-data; boundary=b",
                    self.expand("--b␍␊«␍␊a␍␊--b--¦Content-Disposition: form-data; name=a␍␊␍␊a»␍␊"),
                ),
                _ => request.headers.retain(|header| {
                    !header.starts_with("User-Agent") && !header.starts_with("Accept")
                }),
            },
        }
    }

    /// Returns the next request, which closes its connection. About half of the requests are ordinary.
    pub(super) fn next(&mut self, id: usize) -> String {
        let mut request = self.ordinary();
        let kind = self.random.u8(..20);
        let mut fields = Vec::from_iter(
            (0..self.random.u8(1..5)).map(|_| (self.any("name"), self.any("value"))),
        );
        let attack = self.any("attack");
        let attack = self.disguised(attack);
        match kind {
            0..10 | 16.. => {}
            10..15 => fields.push((self.any("name"), attack.clone())),
            15 if self.random.bool() => fields.push((self.any("odd name"), self.any("file"))),
            15 => fields.push((attack.clone(), self.any("value"))),
        }
        if kind > 1 {
            self.carry(&mut request, &fields, kind >= 10);
        }
        if kind >= 16 {
            self.bend(&mut request, &attack);
        }
        let Request { method, path, query, mut headers, body } = request;
        headers.extend(body.iter().map(|body| format!("Content-Length: {}", body.len())));
        let query = if query.is_empty() { String::new() } else { format!("?{}", query.join("&")) };
        let headers = headers.join("\r\n");
        let body = body.unwrap_or_default();
        format!("{method} {path}{query} HTTP/1.1\r\nX-Request-Id: r{id}\r\n{headers}\r\n\r\n{body}")
    }
}
