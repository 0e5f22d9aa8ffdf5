//! Container images, and the sizes of volumes.

use crate::text::checked_text;
use crate::{ParseError, Version};

checked_text!(
    /// A reference to a container image: `[REGISTRY/]NAME[:TAG][@DIGEST]`.
    Image,
    "image",
    "write it as [REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case",
    |text| {
        let name = repository(text);
        let last = name.rsplit('/').next().unwrap_or_default();
        text.len() <= 512
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/:@[]".contains(&byte))
            && !text.contains("//")
            && !text.ends_with([':', '@'])
            && last.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !last.contains(|c: char| c.is_ascii_uppercase() || c == ':')
    }
);

checked_text!(
    /// A size in Kubernetes' notation, such as `5Gi`.
    Quantity,
    "size",
    "write it as a whole number and Mi, Gi or Ti, such as 5Gi",
    |text| ["Mi", "Gi", "Ti", "M", "G", "T"]
        .iter()
        .any(|unit| text.strip_suffix(unit).is_some_and(|number| number.parse::<u32>().is_ok_and(|number| number > 0)))
);

impl Quantity {
    /// Returns the size in bytes.
    pub fn bytes(&self) -> u64 {
        let (number, unit) = self.0.split_at(self.0.find(char::is_alphabetic).unwrap_or(0));
        let base: u64 = if unit.ends_with('i') { 1024 } else { 1000 };
        let power = match &unit[..1] {
            "M" => 2,
            "G" => 3,
            _ => 4,
        };
        number.parse::<u64>().unwrap_or(0).saturating_mul(base.pow(power))
    }
}

fn repository(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or_default();
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(start, _)| start)
}

impl Image {
    /// Returns the name that `cargo xtask image` gives to this release's image.
    pub fn of_this_release() -> Self {
        Self(format!("towline:{}", Version::current()))
    }

    /// Returns the image with `tag` in place of any tag and digest.
    pub fn with_tag(&self, tag: &str) -> Result<Self, ParseError> {
        format!("{}:{tag}", repository(&self.0)).parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_replaces_the_tag_and_the_digest_and_not_the_port() {
        for (image, expected) in
            [("t", "t:2"), ("r:5000/t", "r:5000/t:2"), ("r:5000/t:1@sha256:ab", "r:5000/t:2")]
        {
            assert_eq!(image.parse::<Image>().unwrap().with_tag("2").unwrap().as_str(), expected);
        }
        for bad in ["", "a b", "https://r/t", "r/T", "t:", "r/", "t:1:2"] {
            assert!(bad.parse::<Image>().is_err(), "{bad}");
        }
    }
}
