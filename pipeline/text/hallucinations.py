"""Recognise the text that a recogniser writes when it has lost the speech: loops and stock phrases."""

import regex

from owsmith.language.words import is_unspaced, split_words
from owsmith.schemas.thresholds import LOOP_MAX_DISTINCT_FRACTION, LOOP_MIN_WORDS

# Whisper learnt subtitlers' credits and sign-offs from subtitles in which nobody says them.
_STOCK_PHRASE = regex.compile(
    r"amara\.org|\bwww\.|^(thank you|thanks|you|bye)\W*$|for watching|\bsubscribe\b|(subtitles|captions|transcri\w+) by"
    r"|untertitel|fürs zuschauen|sous-titr|d'avoir regardé|subtítulos|gracias por ver|sottotitoli|legendas? (por|pela)"
    r"|ondertitel|napisy (stworzone|by)|dziękuję za (uwagę|oglądanie)|titulky|děkuji za pozornost"
    r"|altyazı|izlediğiniz için|phụ đề"
    r"|субтитр|продолжение следует|спасибо за просмотр|дякую за перегляд|terima kasih (telah|sudah) menonton"
    r"|ترجمة|اشتركوا في القناة|ご視聴|チャンネル登録|字幕|謝謝觀看|谢谢观看|订阅|시청해 ?주셔서|구독",
    regex.IGNORECASE,
)


def is_stock_phrase(text: str) -> bool:
    """Return whether a text holds a phrase that Whisper is known to write over music, noise or silence."""
    return bool(_STOCK_PHRASE.search(text))


def is_loop(text: str) -> bool:
    """Return whether a text is mostly repeats of a few words."""
    words = split_words(text)
    if len(words) < LOOP_MIN_WORDS:
        return False
    # In a script without spaces each letter counts as a word, and letters recur in any text.
    units = list(zip(words, words[1:], words[2:], strict=False)) if is_unspaced(words[0]) else words
    return len(set(units)) <= LOOP_MAX_DISTINCT_FRACTION * len(units)
