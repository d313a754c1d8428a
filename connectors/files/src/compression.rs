//! Compression of whole text files.

use std::io::{self, BufReader, Read, Write};

use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::Result;
use weir_sdk::storage::Upload;

const BUFFER_BYTES: usize = 1 << 20;
pub const EXTENSIONS: [&str; 6] = ["gz", "gzip", "zst", "zstd", "sz", "snappy"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Snappy,
}

impl Compression {
    /// By a file's first bytes, whatever its name says.
    pub fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ if head.starts_with(b"\xff\x06\x00\x00sNaPpY") => Self::Snappy,
            _ => Self::None,
        }
    }

    pub fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Snappy => ".sz",
        }
    }

    pub fn decoder(self, input: impl Read + 'static) -> Result<Box<dyn Read>> {
        let buffered = |input| BufReader::with_capacity(BUFFER_BYTES, input);
        Ok(match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(input))),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(buffered(input))?),
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(buffered(input))),
        })
    }

    pub fn encoder(self, upload: Upload) -> Result<Encoder> {
        let out = Counted { upload, bytes: 0 };
        Ok(match self {
            Self::None => Encoder::None(out),
            Self::Gzip => Encoder::Gzip(flate2::write::GzEncoder::new(out, flate2::Compression::new(3))),
            Self::Zstd => Encoder::Zstd(
                zstd::Encoder::new(out, 1).and_then(|mut encoder| encoder.include_checksum(true).map(|()| encoder))?,
            ),
            Self::Snappy => Encoder::Snappy(Box::new(snap::write::FrameEncoder::new(out))),
        })
    }
}

pub struct Counted {
    upload: Upload,
    bytes: u64,
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes).inspect(|count| self.bytes += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Encoder {
    None(Counted),
    Gzip(flate2::write::GzEncoder<Counted>),
    Zstd(zstd::Encoder<'static, Counted>),
    Snappy(Box<snap::write::FrameEncoder<Counted>>),
}

impl Encoder {
    pub fn write_all(&mut self, text: &[u8]) -> Result<()> {
        let out: &mut dyn Write = match self {
            Self::None(out) => out,
            Self::Gzip(out) => out,
            Self::Zstd(out) => out,
            Self::Snappy(out) => out,
        };
        Ok(out.write_all(text)?)
    }

    pub fn bytes_written(&self) -> u64 {
        match self {
            Self::None(out) => out.bytes,
            Self::Gzip(encoder) => encoder.get_ref().bytes,
            Self::Zstd(encoder) => encoder.get_ref().bytes,
            Self::Snappy(encoder) => encoder.get_ref().bytes,
        }
    }

    pub fn finish(self) -> Result<()> {
        let out = match self {
            Self::None(out) => out,
            Self::Gzip(encoder) => encoder.finish()?,
            Self::Zstd(encoder) => encoder.finish()?,
            Self::Snappy(encoder) => encoder.into_inner().map_err(|error| error.into_error())?,
        };
        out.upload.finish()
    }
}
