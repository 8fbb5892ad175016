"""From captioned media to a corpus: sources, captions, alignment, selection and export."""
