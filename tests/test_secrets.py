import pytest

from rankle.knowledge.secrets import mask, mask_command


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=hunter2 python train.py",
        "--api-key hunter2 --lr 3",
        'login(password="hunter2 too")',
        'os.environ["WANDB_API_KEY"] = "hunter2"',
        '{"client_secret": "hunter2"}',
        "https://ann:hunter2@example.org/data",
        "https://example.org/data?X-Amz-Signature=hunter2&part=1",
        "Authorization: Bearer hunter2hunter2",
        "load('hf_hunter2hunter2hunter2')",
    ],
)
def test_secret_is_masked(text):
    assert "hunter2" not in mask(text)


@pytest.mark.parametrize(
    "text",
    [
        "--tokenizer gpt2 --max_tokens=5",
        "if token == eos:",
        "tcp://10.0.0.1:29500",
        "auth::check()",
    ],
)
def test_other_text_is_kept(text):
    assert mask(text) == text


def test_flag_hides_the_argument_after_it():
    assert mask_command(["x", "--token", "a b", "--use-auth", "--lr", "1"]) == (
        "x --token '***' --use-auth --lr 1"
    )
