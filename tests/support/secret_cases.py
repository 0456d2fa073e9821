"""Lines with a made-up secret at each @, and lines that hold none."""

LEAKS = r"""
HF_TOKEN=@ python train.py
--api-key @ --lr 3
login(password="@ too")
os.environ["WANDB_API_KEY"] = "@"
{"client_secret": "@"}
https://ann:@{at}example.org/data
https://example.org/data?X-Amz-Signature=@&part=1
https://example.org/data?sv=2020&sig=@%3D
Authorization: Bearer @
Command '['false', '--token', '@', '--password', '@']' returned non-zero exit status 1.
Command '('up', '--db-pass', 'two @')' timed out
['up', '--password=two @', '--lr', '3']
{'apiKey': '@', 'lr': 3}
"{\"accessToken\": \"@\"}"
'{\\"password\\":\\"@\\"}'
start(db_pass="@")
api_key: str = "@"
token: Optional[str] = b'@'
SECRET = rb"@"
password = f"@{n}"
password = '''@'''
login(os.environ.setdefault("WANDB_API_KEY", "@"), **settings)
token = os.getenv("HUB", "@")
headers = [("Authorization", "Basic @")]
request.add_header(b"X-Api-Key", b"@")
requests.get(url, auth=("ann", "@"))
requests.get(url, auth=HTTPBasicAuth("ann", "@"))
curl -H 'X-Api-Key: @' http://localhost
Cookie: theme=dark; sid=@
get(url, cookies={"sid": "@"})
curl -s -u ann:@ http://localhost
curl --user=ann:@ http://localhost
['curl', '-u', 'ann:@', 'http://localhost']
mysql -h db -u root -p@ runs
['mysql', '-uroot', '-p@']
sshpass -p @ ssh -p 22 node
['sshpass', '-p', '@', 'ssh']
docker login -u ann -p @ registry
Server=db;Uid=ann;Pwd=two @;Encrypt=yes
DefaultEndpointsProtocol=https;AccountName=a;AccountKey=@==;EndpointSuffix=x
host=db user=ann password=@ dbname=runs
redis://:@{at}localhost:6379
postgres://ann:a{at}b/@{at}db/x
sh -c 'upload --token "@" && echo done'
['sh', '-c', 'curl -u ann:@ http://localhost']
sh -c 'up --password '"'"'two @'"'"' --lr 3'
password: two words @
login(password="@
if password == "@":
parser.add_argument("--token", type=str, default="@")
wandb login @
<password>@</password>
{"name": "DB_PASSWORD", "value": "@"}
login({nl}    password={nl}        "@",{nl})
SECRET = ({nl}    "@"{nl}    "@"{nl})
-----BEGIN RSA PRIVATE KEY-----{nl}@@{nl}@=={nl}-----END RSA PRIVATE KEY-----
-----BEGIN PRIVATE KEY-----{nl}@@
@@{nl}-----END OPENSSH PRIVATE KEY-----
load('hf_@@')
export AWS_SECRET_ACCESS_KEY="@/bPxRfiCY+EX"
aws configure set aws_secret_access_key @
mlflow.set_tracking_uri("https://svc:@{at}mlflow.internal/")
Namespace(lr=0.1, hub_token='@', seed=1)
environ({'HOME': '/root', 'COMET_API_KEY': '@'})
+ docker run -e MINIO_ROOT_PASSWORD=@ minio
java -Djavax.net.ssl.keyStorePassword=@ -jar a.jar
jdbc:postgresql://db/x?user=ann&password=@&ssl=true
send: b'GET / HTTP/1.1\r\nHost: a\r\nX-Auth-Token: @\r\n\r\n'
smtp.login("ann{at}example.org", "@")
client = OpenAI(api_key=os.environ.get("K") or "@")
conn = psycopg2.connect("dbname=x user=ann password='two @'")
machine api.wandb.ai login user password @
echo @ | docker login -u ann --password-stdin
openssl rsa -in k.pem -passin pass:@
git clone https://oauth2:@{at}gitlab.example/x.git
PRIVATE-TOKEN: @
hydra overrides: ['+logger.wandb.api_key=@', 'trainer.devices=8']
self._password: bytes | None = b"@"
os.putenv('DB_PWD', '@')
wget --http-password=@ http://localhost/x
AuthenticationError: Incorrect API key provided: @.
{"auths":{"r.io":{"auth":"@=="}}}
ray start --address=head:6379 --redis-password='@'
torch.multiprocessing.connection.Client(addr, authkey=b'@')
user, password = "ann", "@"
ALTER USER ann WITH PASSWORD '@';
headers["Proxy-Authorization"] = "Basic " + "@"
Set-Cookie: csrftoken=@; Path=/; HttpOnly
{esc}[32mapi_token{esc}[0m={esc}[35m@{esc}[0m
""".strip().splitlines()

INNOCENT = r"""
--tokenizer gpt2 --max_tokens=5
generate(max_tokens=512, pad_token="[PAD]", eos_token_id=50256)
if token == eos:
tcp://10.0.0.1:29500
auth::check()
bypass=cache2go forward_pass=fused16 num_passes=3
python -u train.py
mkdir -p out/run1
KeyError: 'label'
rows.sort(key=f)
wait timeout after 600000ms, keys: /default_pg/0//cuda//0
store.get('0') got error: key 'rank3/addr' is not set
token = next(tokens)
token = self.token
login(user=user, password=password)
def login(user: str, password: str) -> None:
token = os.environ["HF_TOKEN"]
password = getpass.getpass("Password: ")
headers = {"Authorization": f"Bearer {token}"}
columns = ["token", "label", "password", "email"]
usage: up.py [--token TOKEN] [--db-pass DB_PASS]
psql --no-password runs
PWD=/home/ann/run1
SyntaxError: invalid token: expected a name
ssh://git{at}example.org/runs.git
sshpass -e ssh -p 2222 node
docker run -p 8080:80 -u 1000:1000 image
hf_hub_download_with_retries(name)
use_auth_token=True
def check(graph_signature: GraphSignature, pwd=None):
pass force_zip64 for large files
METADATA_KEY = "__metadata__"
tokens_per_second=1532.4 loss=2.31
tokenizer.pad_token = tokenizer.eos_token
for key, value in state_dict.items():
KeyError: 'model.layers.0.self_attn.k_proj.weight'
Missing key(s) in state_dict: "encoder.layer1.weight"
attn = softmax(query {at} key.transpose(-2, -1))
key = jax.random.PRNGKey(0)
logits = self.head(hidden[:, -1]); token = logits.argmax(-1)
self.cls_token = nn.Parameter(torch.zeros(1, 1, dim))
TypeError: forward() got an unexpected keyword argument 'token'
Pass: 3/10, loss 0.12
first pass took 12.5s, second pass 8ms
sig = inspect.signature(fn)
Received signal sig=SIGTERM from launcher
srun -p gpu -u --ntasks=8 python train.py
curl -fsSL http://localhost:8000/health -o out.json
mysql -h db -P 3306 -u root -p runs
ssh -p 2222 login01 hostname
--tokenizer-name meta-llama/Llama-2-7b-hf --token-dropout 0.1
ssh_key=/home/ann/.ssh/id_ed25519
Permission denied (publickey,password).
raise ValueError("password must not be empty")
session = requests.Session()
torch.distributed.DistStoreError: wait timeout for key: torchelastic/role_info/0
OSError: You must pass token=True or log in with `huggingface-cli login`
credentials = service_account.Credentials.from_service_account_file("sa-prod1.json")
x = cache.get(key="layer12.attn")
Session: /tmp/ray/session_2024-05-01_10-00-00_123456_42
S3_KEY=datasets/c4/shard-00017.tar
assert token != "<|endoftext|>", f"bad token: {token!r}"
""".strip().splitlines()


def filled(case, secret=""):
    return (
        case.replace("@", secret)
        .replace("{at}", "@")
        .replace("{esc}", "\x1b")
        .replace("{nl}", "{nl}")
    )
