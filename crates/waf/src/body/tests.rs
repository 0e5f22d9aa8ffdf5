//! Tests of the parsers of forms, JSON, XML and multipart bodies.

use super::*;
use crate::variable::MultipartFlag;

const LIMITS: Limits = Limits { depth: 4, no_files_limit: 400 };
const FIELD: &str = "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n";

impl FieldSink for Vec<String> {
    fn add_field(
        &mut self,
        list: FieldCollection,
        name: &[u8],
        value: &[u8],
    ) -> Result<(), BodyError> {
        let [name, value] = [name, value].map(String::from_utf8_lossy);
        self.extend((list != FieldCollection::PartHeaders).then(|| format!("{name}={value}")));
        Ok(())
    }

    fn add_file(&mut self, name: &[u8], filename: &[u8], bytes: usize) -> Result<(), BodyError> {
        self.add_field(
            FieldCollection::Files,
            name,
            format!("{}:{bytes}", filename.escape_ascii()).as_bytes(),
        )
    }
}

/// Returns the parsed values joined by `|`, or the error's message.
fn parsed(parse: impl FnOnce(&mut Vec<String>) -> Result<(), BodyError>) -> String {
    let mut values = Vec::new();
    parse(&mut values).map_or_else(|error| error.to_string(), |()| values.join("|"))
}

#[test]
fn a_form_is_split_and_decoded() {
    assert_eq!(
        parsed(|sink| form(b"a=1+2&&b%5B%5D=%zz=&c&", FieldCollection::BodyArgs, sink)),
        "a=1 2|=|b[]=%zz=|c="
    );
}

#[test]
fn json_values_are_named_by_their_paths() {
    for (text, expected) in [
        (
            r#"{"a":[1e400,{"b":null},[true]],"":"\u00e9\ud83d\ude42\ud83d\n","a":{}}"#,
            "json.a.array_0=1e400|json.a.array_1.b=|json.a.array_2.array_0=true|json.empty-key=é🙂?\n",
        ),
        ("\u{feff} -0.5 ", "json=-0.5"),
        (
            "[[[[[1]]]]]",
            "is parsed only in part: it is nested over 4 deep (SecRequestBodyJsonDepthLimit)",
        ),
        ("{\"a\":[1", "is malformed: it ends too early"),
        ("[1,]", "is malformed at byte 3: a value is expected"),
        ("[01]", "is malformed at byte 2: a comma or a closing bracket is expected"),
        ("{} {}", "is malformed at byte 3: something follows the value"),
    ] {
        assert_eq!(parsed(|sink| json(text.as_bytes(), LIMITS, sink)), expected);
    }
}

#[test]
fn json_is_what_serde_json_takes_it_to_be() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    let segments = [
        "[", "]", "{\"a\":", "}", ",", "\"b\"", "\"\\", ":", "1", "-", "0", ".5", "e1", "null",
        "tru", " ", "\"\t\"",
    ];
    for _ in 0..100_000 {
        let text =
            String::from_iter((0..random.u8(1..7)).map(|_| random.choice(segments).unwrap()));
        let is_valid =
            json(text.as_bytes(), Limits { depth: 10, ..LIMITS }, &mut Vec::new()).is_ok();
        assert_eq!(
            is_valid,
            serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok(),
            "{text}"
        );
        valid += usize::from(is_valid);
    }
    assert!(valid > 5000);
}

#[test]
fn xml_gives_its_text_and_attributes_and_resolves_no_entity() {
    let valid = "<?xml version='1.0'?><!DOCTYPE a SYSTEM 'a.dtd'><a xmlns='x' b='&lt;1'>c&#x41;<!--d--><e><![CDATA[<f>]]></e></a>\n";
    let wide = Vec::from_iter(format!("\u{feff}{valid}").encode_utf16().flat_map(u16::to_le_bytes));
    for text in [valid.as_bytes(), &wide, format!("\u{feff}{valid}").as_bytes()] {
        assert_eq!(parsed(|sink| xml(text, LIMITS, sink)), "//@*=<1|/*=cA<f>");
    }
    for (text, cause) in [
        (
            "<!DOCTYPE a [<!ENTITY b SYSTEM 'file:///etc/hostname'>]><a>&b;</a>",
            "none is ever resolved",
        ),
        ("<!DOCTYPE a SYSTEM 'a.dtd'><a>&b;</a>", "none is ever resolved"),
        ("<a b='&c;'/>", "none is ever resolved"),
        ("<?xml version='1.0' encoding='UTF-7'?><a/>", "encoding"),
        ("<a><a><a><a><a>", "nested over 4 deep"),
        ("<a></b>", "not closed"),
        ("<a/><b/>", "two roots"),
        ("<a/>b", "outside the root"),
        ("<a><b", "ends too early"),
    ] {
        let error = parsed(|sink| xml(text.as_bytes(), LIMITS, sink));
        assert!(error.contains(cause), "{text}: {error}");
    }
}

fn parts(parameters: &str, body: &str) -> (String, MultipartFlags) {
    let kind = format!("multipart/form-data{parameters}");
    let mut multipart_flags = MultipartFlags::default();
    (
        parsed(|sink| {
            multipart(body.as_bytes(), kind.as_bytes(), LIMITS, &mut multipart_flags, sink)
        }),
        multipart_flags,
    )
}

#[test]
fn multipart_fields_are_arguments_and_files_do_not_count_toward_their_limit() {
    let file = format!(
        "--b\r\ncontent-disposition: form-data; name=f; filename=\"a\\\"b\"\r\n\r\n{}\r\n",
        "x".repeat(1000)
    );
    let body = format!("{FIELD}1\r\n-b\r\n{file}{FIELD}\r\n--b--\r\n");
    assert_eq!(
        parts("; boundary=b", &body),
        ("a=1\r\n-b|f=a\\\"b:1000|a=".to_owned(), MultipartFlags::default())
    );
    assert!(
        parts("; boundary=b", &format!("{FIELD}{}\r\n--b--", "x".repeat(400)))
            .0
            .contains("without its files")
    );
}

#[test]
fn multipart_that_servers_read_differently_is_malformed_or_odd() {
    let with_head =
        |head: &str| format!("--b\r\nContent-Disposition: form-data; {head}\r\n\r\n1\r\n--b--");
    let valid = with_head("name=a");
    for (parameters, body) in [
        ("", valid.clone()),
        ("; boundary=b; boundary=c", valid.clone()),
        ("; xboundary=b", valid.clone()),
        ("; boundary=b", format!("{FIELD}1")),
        ("; boundary=b", format!("{FIELD}1\r\n--bx\r\n--b--")),
        ("; boundary=b", with_head("name=a; name=b")),
        ("; boundary=b", with_head("name=a; filename*=UTF-8''b")),
        ("; boundary=b", with_head("name=\"a\0\"; filename=b")),
        ("; boundary=b", with_head("name=a\r\nContent-Disposition: form-data; name=a; filename=b")),
    ] {
        assert!(parts(parameters, &body).0.starts_with("is malformed"), "{parameters} {body:?}");
    }
    for (parameters, body, flag) in [
        ("; boundary=\"b\"", valid.clone(), MultipartFlag::BoundaryQuoted),
        ("; boundary= b", valid.clone(), MultipartFlag::BoundaryWhitespace),
        (" boundary=b", valid.clone(), MultipartFlag::MissingSemicolon),
        ("; boundary=b", format!("x\r\n{valid}"), MultipartFlag::DataBefore),
        ("; boundary=b", format!("{valid}\r\n{valid}"), MultipartFlag::DataAfter),
        ("; boundary=b", valid.replace('\r', ""), MultipartFlag::LfLine),
        ("; boundary=b", with_head("\r\n name=a"), MultipartFlag::HeaderFolding),
        ("; boundary=b", with_head("name='a'"), MultipartFlag::InvalidQuoting),
    ] {
        let (values, multipart_flags) = parts(parameters, &body);
        assert!(
            values == "a=1" && multipart_flags.has(flag) && multipart_flags.has(MultipartFlag::Any),
            "{flag:?}: {values}"
        );
    }
}
