import base64
import json
import os
import random
import string

import pytest

from labkit.records.card import printable
from labkit.records.masking import mask_secrets
from labkit.records.private import open_private, private_folder


def noise(length, alphabet=string.ascii_letters + string.digits, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=length))


HEX = "0123456789abcdef"
# What stands before the secret, and the secret.
KEYS = [
    ("sk-", "ant-api03-" + noise(40) + "-_" + noise(50)),
    ("sk-", "proj-" + noise(120)),
    ("sk-", noise(48)),
    ("sk-", noise(32, HEX)),
    ("sk-", "or-v1-" + noise(64, HEX)),
    ("sk-", "made-up-0123456789abcdefghij"),
    ("sk-", "abcdefghijklmnopqrstuvwxyzabcdef"),
    ("sk_", "live_" + noise(24)),
    ("ek_", noise(32, HEX)),
    ("xai-", noise(80)),
    ("gsk_", noise(52)),
    ("hf_", noise(34, string.ascii_letters)),
    ("AIza", noise(35)),
    ("ya29.", noise(100)),
    ("AKIA", noise(16, string.ascii_uppercase)),
    ("ghp_", noise(36)),
    ("github_pat_", noise(22) + "_" + noise(59)),
    ("xoxb-", "1234567890-1234567890123-" + noise(24)),
    ("eyJ", noise(17) + ".eyJ" + noise(60) + "." + noise(43)),
    ("glpat-", noise(9) + "-" + noise(10)),
    ("", noise(52) + "JQQJ" + "99" + noise(26)),
    ('"client_secret": {"value": "', noise(30)),
    ("MISTRAL_API_KEY=", noise(32)),
    ("aws_secret_access_key = ", noise(13) + "/" + noise(7) + "+" + noise(18)),
    ('"api-key": "', noise(32, HEX)),
    ("Authorization: Bearer ", noise(40)),
    ("Authorization: Token ", noise(40, HEX)),
    ("sk-", "Qx_rT-bLmw_ZpKd-VyHsNa"),
    ("pa-", noise(43)),
    ("dckr_pat_", noise(27)),
    ("pcsk_", noise(6) + "_" + noise(60)),
    ("hvs.", noise(90)),
    ("my Mistral API key is ", noise(32)),
    ("MISTRAL_KEY=", noise(32)),
    ("vllm serve --api-key ", noise(32)),
    ("aws configure set aws_secret_access_key ", noise(40)),
    ('os.environ["TOGETHER_API_KEY"] = "', noise(64, HEX)),
    ('api_key: str = "', noise(32)),
    ('api_key: Optional[str] = "', noise(32)),
    ('const apiKey: string = "', noise(32)),
    ('apiKey := "', noise(32)),
    ("'api_key' => '", noise(32)),
    ("**API key:** ", noise(32)),
    ("api_key: str = ", noise(32)),
    ('api_key: Base64Str = "', noise(32)),
    ("[api_key] => ", noise(32)),
    ("my api key is “", noise(32)),
    ("Password:\xa0", noise(32)),
    ("API_KEY\t=\t", noise(32)),
    ("api_key            = ", noise(32)),
    ("client_secret=", "abc8Q~" + noise(34)),
    ("?sv=2022&sig=", noise(9) + "%2B" + noise(30)),
    ("hooks.slack.com/services/T01/B02/", noise(24, HEX)),
    ('"Authorization": "Basic ', noise(32)),
    ('"Authorization":"Token ', noise(40, HEX)),
    ("HEADERS=Authorization=Bearer%20", noise(40)),
    ('"Authorization": "', noise(32)),
    ("SECRET_KEY_BASE=", noise(128, HEX)),
    ("deploy --token ", noise(24)),
    ("login --password ", noise(24)),
    ("PRIVATE_KEY=0x", noise(64, HEX)),
    ("CLIENT_SECRET=", "a1B8Q~x." + noise(32)),
    ("DB_PASSWORD=", "Xk9#mP2$v@" + noise(16)),
    ("BOT_TOKEN=", noise(24) + ".Gh3k12." + noise(38, seed=2)),
    ("\x1b[01;31m\x1b[Ksk-", "ant-api03-" + noise(90)),  # as grep colours a match
    ("Authorization: Basic ", base64.b64encode(b"ana:correct horse 9").decode()),
]


@pytest.mark.parametrize(("start", "secret"), KEYS, ids=[start for start, _ in KEYS])
@pytest.mark.parametrize("before", ["", "use ", "a\n", "/v1/", "é", "\x1b[32m", "a%20", "_"])
def test_a_key_is_masked_in_plain_text_and_in_json(start, secret, before):
    text = f"{before}{start}{secret} now"
    for spelling in (text, json.dumps(text), json.dumps(json.dumps(text))):
        masked = mask_secrets(spelling)
        assert not any(secret[n : n + 8] in masked for n in range(len(secret) - 8))
        assert len(masked) == len(spelling)
        assert mask_secrets(masked) == masked
    assert json.loads(mask_secrets(json.dumps(text))) == mask_secrets(text)


@pytest.mark.parametrize(
    "start",
    [
        "mcp__my-vault_2__ghp_",
        "mcp__vault__sk-",
        "backup_2026_of_the_production_account_sk-ant-",
        "OPENAI_KEY_FOR_THE_STAGING_SERVER_sk-proj-",
    ],
)
def test_a_key_is_masked_at_the_end_of_a_longer_name(start):
    masked = mask_secrets(start + noise(48))
    assert masked.startswith(start[:-5]) and masked.endswith("*" * 39)


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("curl -u ana:hunter2 https://x.test", "curl -u ana:******* https://x.test"),
        ("curl -s --user 'ana:hunter2' x.test", "curl -s --user 'ana:*******' x.test"),
        ("curl -u ana:$PASSWORD x.test", "curl -u ana:$PASSWORD x.test"),
        ("docker run -u 1000:1000 app", "docker run -u 1000:1000 app"),
        ("mysql -u root -phunter2 shop", "mysql -u root -p******* shop"),
        ("mysqldump -h db -P3306 -p'hunter2' shop", "mysqldump -h db -P3306 -p'*******' shop"),
        ("mysql -u root -p shop", "mysql -u root -p shop"),
        ("find /var/lib/mysql -print", "find /var/lib/mysql -print"),
    ],
)
def test_a_password_on_a_command_line(command, masked):
    assert mask_secrets(command) == masked == mask_secrets(masked)


@pytest.mark.parametrize(
    "text",
    [
        "GET / HTTP/1.1\r\nCookie: theme={}\r\nAccept: */*",
        "curl 'https://x.test' \\\n  -H 'accept: */*' \\\n  -b 'theme={}' \\\n  --compressed",
        '"headers": {{"cookie": "theme={}", "accept": "*/*"}}',
    ],
)
@pytest.mark.parametrize("stored", [str, json.dumps])
def test_cookies_are_masked_if_one_could_sign_a_person_in(text, stored):
    cookies = "dark; sid=s%3AmadeUp0123456789abcdefgh.x1; lang=en"
    assert mask_secrets(stored(text.format(cookies))) == stored(text.format("*" * len(cookies)))
    harmless = stored(text.format("dark; sid=${theSessionOfTheSignedInUser}"))
    assert mask_secrets(harmless) == harmless


def test_a_value_in_quotes_may_hold_any_symbol():
    text = """SECRET_KEY = 'made-up-k3$&x(@m#)=q+w*z!e^r'; PASSWORD="$PASSWORD_OF_SERVER_2\""""
    masked = text.replace("made-up-k3$&x(@m#)=q+w*z!e^r", "*" * 28)
    assert mask_secrets(text) == masked
    assert mask_secrets(json.dumps(text)) == json.dumps(masked)


def test_two_keys_stay_different_once_masked():
    assert mask_secrets("sk-" + noise(48, seed=1)) != mask_secrets("sk-" + noise(48, seed=2))


def test_only_the_password_of_a_url_is_masked():
    assert mask_secrets("postgres://ana:p@ss1@db:5432/x") == "postgres://ana:*****@db:5432/x"
    assert mask_secrets("redis://:hunter2@cache") == "redis://:*******@cache"
    assert mask_secrets(r"redis:\/\/:hunter2@cache") == r"redis:\/\/:*******@cache"
    assert mask_secrets(f"https://{noise(40, HEX)}@host/x") == f"https://{'*' * 40}@host/x"


@pytest.mark.parametrize("joint", ["\n", "\r\n", " ", "\n    12→", '\\n"\n  "'])
@pytest.mark.parametrize("whole", [True, False])
def test_a_private_key_is_masked_however_its_lines_are_joined(joint, whole):
    lines = [noise(64, seed=n) for n in range(5)]
    ending = [noise(12), "-----END RSA " + "PRIVATE KEY-----"] if whole else []
    text = joint.join(["-----BEGIN RSA " + "PRIVATE KEY-----", *lines, *ending]) + " Afterwards."
    masked = json.loads(mask_secrets(json.dumps({"content": text, "signature": noise(80)})))
    assert masked == {"content": mask_secrets(text), "signature": noise(80)}
    assert masked["content"].count("*") == 5 * 64 + (12 if whole else 0)


@pytest.mark.parametrize(
    "text",
    [
        "toolu_01" + noise(22),
        "resp_" + noise(48, HEX),
        "commit " + noise(40, HEX),
        "task-" + noise(32, HEX),
        "sk-learn-is-a-library-for-machine-learning",
        "hf_hub_download_with_retries",
        "mcp__sap__fw_listFirewallRulesByZoneId",
        "fix-1234-sk-ant-prefix-validation-for-keys",
        "test_01_detects_github_pat_tokens_in_utf8_encoded_files",
        "mcp__models__hf_hub_download_with_retries",
        "the-plan-for-the-task-proj-that-we-start-next-year",
        "sk_ComputeSomethingVeryLongIndeed",
        '"prompt_cache_key": "0199a213-81c0-7800-8aa1-bbab2a035a53"',
        '"nextPageToken": "' + noise(40) + '"',
        "api_key = read_the_key_from_the_environment()",
        '"metadata-token": imdsv2_session_token',
        "gAAAAA" + noise(200) + "-sk-" + noise(200),
        "postgres://ana:${PASSWORD}@db",
        "docker://node:20@sha256:" + noise(64, HEX),
        "http://localhost:8080?to=ana@example.com",
        "the cache key is " + noise(32, HEX),
        '{"url":"http://localhost:80","to":"ana@example.com"}',
        'if "-----BEGIN ' + 'PRIVATE KEY-----" in text: return something',
    ],
)
def test_ids_hashes_and_code_are_left(text):
    assert mask_secrets(text) == text


def test_shown_text_is_masked_before_it_is_cut():
    assert printable("use sk-" + noise(48), 11) == "use sk-***…"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_files_and_folders_are_private(tmp_path):
    folder = private_folder(tmp_path / "a" / "b")
    (old := folder / "old").touch(0o644)
    for path in (folder / "new", old):
        open_private(path).close()
        assert path.stat().st_mode & 0o777 == 0o600
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "code",
    [
        "tokens.map(token => convertUint8ArrayToBase64String(token))",
        "std::vector<Token> utf8ContinuationTokens;",
        "const token = process.env.AUTH0_MANAGEMENT_TOKEN;",
        "token = encoding.utf8ToBase64(value)",
        "private_key: PKCS7PrivateKeyTypes,",
        "secret: ./certificates/x509v3.example.pem",
    ],
)
def test_a_long_name_in_code_is_no_key(code):
    assert mask_secrets(code) == code


@pytest.mark.parametrize(
    "text",
    [
        "<apiKey> {}== </apiKey>",
        "my api key \n{}",
        "password:\n{}",
        "password: {} id=" + noise(32, HEX),
    ],
)
def test_only_the_key_is_masked_and_its_json_still_parses(text):
    masked = mask_secrets(json.dumps(text.format(noise(22))))
    assert json.loads(masked) == text.format("*" * 22)
