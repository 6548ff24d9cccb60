import json
import random
import string

import pytest

from gramtable_pipeline.sources.document import GAP, Document, Skipped
from gramtable_pipeline.sources.redaction import redacted
from tests.support.reading import record_id, records_of, texts_of

CHANCE = random.Random(0)


def noise(length, letters=string.ascii_letters + string.digits):
    """Keys are made up here, so that no scanner finds one in this file."""
    return "".join(CHANCE.choices(letters, k=length))


def private_key(kind="RSA "):
    body = "\n".join(noise(64) for _ in range(9))
    return f"-----BEGIN {kind}PRIVATE KEY-----\n{body}\n{noise(10)}==\n-----END {kind}PRIVATE KEY-----"


KEYS = {
    "aws": "AKIA" + noise(16, string.ascii_uppercase),
    "github": "ghp_" + noise(36),
    "github, fine-grained": f"github_pat_{noise(22)}_{noise(59)}",
    "gitlab": "glpat-" + noise(20),
    "hugging face": "hf_" + noise(34, string.ascii_letters),
    "openai": "sk-" + noise(48),
    "openai, of a project": f"sk-proj-{noise(9)}_{noise(60)}-{noise(50)}",
    "anthropic": f"sk-ant-api03-{noise(40)}-{noise(52)}AA",
    "stripe": "sk_live_" + noise(24),
    "slack": f"xoxb-{noise(12, string.digits)}-{noise(12, string.digits)}-{noise(24)}",
    "vault": "hvs." + noise(24),
    "docker": "dckr_pat_" + noise(27),
    "google": "AIza" + noise(35),
    "jwt": f"eyJ{noise(33)}.eyJ{noise(70)}.{noise(43)}",
    "pem": private_key(),
    "pem in a string": private_key("").replace("\n", "\\n"),
}


@pytest.mark.parametrize(
    "around",
    ["{}", "Use {}. Then go on.", "export KEY='{}'\n", "鍵は{}です", "?key={}&a=1", r"a\n{}", "a%3D{}", "\x1b[32m{}"],
)
@pytest.mark.parametrize("kind", KEYS)
def test_a_key_of_a_known_shape_becomes_one_gap(kind, around):
    assert redacted(around.format(KEYS[kind]), ("keys",)) == around.format(GAP)


@pytest.mark.parametrize(
    "around",
    [
        "export API_KEY={}",
        'AWS_SECRET_ACCESS_KEY = "{}"',
        '{{"client_secret": "{}"}}',
        "password: {}",
        'api_key: str = "{}"',
        "AZURE_OPENAI_KEY={}",
        "secret_key_base: {}",
        "ENV API_KEY {}",
        '"Authorization": "Token {}"',
        "Authorization: Bearer {}\n",
        "postgres://ann:{}@db.example/main",
    ],
)
def test_a_random_value_is_known_by_what_it_is_assigned_to(around):
    for length in (24, 32, 40, 64):
        assert redacted(around.format(noise(length, "0123456789abcdef")), ("keys",)) == around.format(GAP)


@pytest.mark.parametrize(
    "text",
    [
        "export API_KEY=your_api_key_goes_here",
        "token = tokenizer.convert_ids_to_tokens2d(ids)",
        "secret = base64urlsafedecode(value)",
        "The risk-adjusted-performance-measure of a task-specific-model-2024.",
        ".sk-toggleable__label-arrow and sk-ssh-ed25519-cert-v01",
        "private_key: Ed25519PrivateKey, token: OAuth2AuthenticationToken",
        "https://news.example/sk-hynix-semiconductor-investment-3nm",
        "SSH_KEY=/home/ann/keys/id_ed25519 and MASK_TOKEN = 1234567890123456",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "hf_hub_download_with_retries_and_backoff()",
        "postgres://user:password@localhost/db",
        'if line == "-----BEGIN PRIVATE KEY-----" or line == "-----END PRIVATE KEY-----":',
        "Write to ann@coast.example.",
    ],
)
def test_what_only_looks_like_a_key_stays(text):
    assert redacted(text, ("keys",)) == text


@pytest.mark.parametrize("letters", [string.ascii_letters + string.digits, string.ascii_lowercase + string.digits])
def test_few_random_values_pass_for_words(letters):
    missed = [
        length for length in (16, 24, 32) * 500 if GAP not in redacted(f"API_KEY={noise(length, letters)}", ("keys",))
    ]
    assert len(missed) < 30
    assert missed.count(32) <= 1


def test_a_private_key_is_gone_wherever_a_long_file_is_cut(saved_as):
    for before in range(7400, 8300, 100):
        key = private_key()
        text = "".join(texts_of(saved_as({"a.txt": "word " * (before // 5) + f"\n{key}\n" + "word " * 30_000})))
        assert [line for line in key.split("\n")[1:-1] if line in text] == []


def test_keys_are_counted_and_can_be_kept_and_addresses_are_one_word_away(cli, saved_as):
    text = f"Ask ann.lee+a@mail.coast.example, or use {KEYS['aws']} or {KEYS['github']} for job 1234."
    path = saved_as({"a.jsonl": json.dumps({"id": KEYS["aws"], "title": KEYS["github"], "text": text})})

    def read(*settings):
        printed = cli("preview", path, *(f"--set=ingest.redact={setting}" for setting in settings))
        return json.loads(printed.out), printed.err

    document, said = read()
    stored = f"{text[:41]}{GAP} or {GAP} for job 1234."
    assert document == {"id": record_id(GAP, stored), "title": GAP, "text": stored}
    assert "1 documents, 2 keys redacted" in said
    assert read("none")[0]["text"] == read("[]")[0]["text"] == text
    document, said = read('["emails", "job [0-9]+"]')
    assert document["text"] == f"Ask {GAP}, or use {GAP} or {GAP} for {GAP}."
    assert "1 e-mail addresses redacted, 2 keys redacted, 1 matches redacted" in said


def test_the_reason_for_a_malformed_record_holds_no_key(saved_as):
    [record] = records_of(saved_as({"a.jsonl": json.dumps({KEYS["aws"]: 1})}))
    assert f"it has '{GAP}'" in record.reason


def test_documents_are_excluded_by_their_ids_and_a_long_file_by_its_name(saved_as):
    lines = '{"id": 7, "text": "Gone."}\n{"text": "Gone too."}\n{"text": "Kept."}\n'
    folder = saved_as({"a.jsonl": lines, "long.txt": "Some words.\n" * 9000})
    records = records_of(folder, exclude_ids=("7", record_id("a.jsonl", "Gone too."), "long.txt"))
    assert [record for record in records if not isinstance(record, Skipped)] == [
        Document(record_id("a.jsonl", "Kept."), "", "Kept.")
    ]
