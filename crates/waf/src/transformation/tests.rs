//! Tests of the transformations, and of their trigger bytes.

use super::*;

fn applied(transformation: Transformation, text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    transformation.apply(text, &UnicodeMap::from([(0x2215, b'/')]), &mut out);
    out
}

#[test]
fn each_transformation_gives_what_libmodsecurity_does() {
    for (name, text, expected) in [
        ("base64Decode", "aGk=", "hi"),
        ("base64DecodeExt", "a.G k", "hi"),
        ("base64Encode", "hi", "aGk="),
        ("cmdLine", "C^a\"t ,; /e\\tc (x)", "cat/etc(x)"),
        ("compressWhitespace", "a \t\n b", "a b"),
        ("cssDecode", r"\61 b\ff1c\z", "ab<z"),
        ("escapeSeqDecode", r"\x41\101\n", "AA\n"),
        ("hexDecode", "6869", "hi"),
        ("hexEncode", "hi", "6869"),
        ("htmlEntityDecode", "&lt;&#x41&#66;&other;&", "<AB&other;&"),
        ("jsDecode", r"\u0041\x42\103\uff1c\t", "ABC<\t"),
        ("length", "café", "5"),
        ("lowercase", "AbÉ", "abÉ"),
        ("normalizePath", "/a/./b//../../../c/", "/c/"),
        ("normalizePath", "../../a/../b", "../../b"),
        ("normalizePath", "/a/....//b", "/a/b"),
        ("normalizePath", "cat /etc/passwd a../b..", "cat /etc/passwd a../b.."),
        ("normalizePathWin", r"c:\a\..\b", "c:/b"),
        ("removeComments", "a/*b*/c", "ac"),
        ("removeCommentsChar", "a/*b*/c--d#", "abcd"),
        ("removeNulls", "a\0b", "ab"),
        ("removeWhitespace", " a\tb\n", "ab"),
        ("replaceComments", "a/*b*/c/*d", "a c "),
        ("replaceNulls", "a\0b", "a b"),
        ("sqlHexDecode", "0x6869 0xz", "hi 0xz"),
        ("trim", " a b\n", "a b"),
        ("trimLeft", " a ", "a "),
        ("trimRight", " a ", " a"),
        ("uppercase", "ab", "AB"),
        ("urlDecode", "a+%41%zz%u0041%", "a A%zz%u0041%"),
        ("urlDecodeUni", "%u0041%uff1c%u2215%41", "A</A"),
        ("urlEncode", "a b/", "a+b%2f"),
        ("utf8toUnicode", "aé", "a%u00e9"),
    ] {
        assert_eq!(
            String::from_utf8_lossy(&applied(
                Transformation::named(name).unwrap(),
                text.as_bytes()
            )),
            expected,
            "{name}"
        );
    }
    assert_eq!(
        hex::encode(applied(Transformation::Sha1, b"abc")),
        "a9993e364706816aba3e25717850c26c9cd0d89d"
    );
    assert_eq!(
        hex::encode(applied(Transformation::Md5, b"abc")),
        "900150983cd24fb0d6963f7d28e17f72"
    );
}

#[test]
fn a_transformation_changes_no_text_that_lacks_its_trigger_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let byte = |random: &mut fastrand::Rng| {
            if random.bool() { random.u8(..) } else { *random.choice(b"a0x1u/.*-<!>(;").unwrap() }
        };
        let text = Vec::from_iter((0..random.u8(..7)).map(|_| byte(&mut random)));
        for (name, transformation) in NAMES {
            let is_same = applied(*transformation, &text) == text;
            assert!(
                is_same || TransformationSet::changing(&text).has(*transformation),
                "{name}: {}",
                text.escape_ascii()
            );
        }
    }
}
