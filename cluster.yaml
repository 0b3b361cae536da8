# A Ray cluster on AWS for textray: see docs/clusters.md. It has never been launched.
# Replace YOUR-BUCKET, and run `ray up cluster.yaml` in this folder.
cluster_name: textray
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

# With no security group named, Ray makes one that admits SSH, and the nodes to each other.
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head: # on demand: it drives the jobs, reads and prepares the files, and writes the scores
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: textray-head}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: textray-worker}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}

# Enough to install the pinned libraries. Each job brings its own copy of textray.
file_mounts:
  ~/textray/README.md: README.md
  ~/textray/constraints.txt: constraints.txt
  ~/textray/platform: platform
  ~/textray/pyproject.toml: pyproject.toml
  ~/textray/tools: tools

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y build-essential python3-venv  # gensim and Triton need compilers
  # The image's own Python is 3.12, so uv fetches 3.14, with its headers.
  - python3 -m venv ~/uv && ~/uv/bin/pip install uv
  - ~/uv/bin/uv venv --python 3.14 --seed --allow-existing ~/venv-3.14
  - grep -qF venv-3.14/bin ~/.bashrc || echo 'export PATH=~/venv-3.14/bin:$PATH' >> ~/.bashrc
  - cd ~/textray && ~/venv-3.14/bin/pip install --constraint constraints.txt '.[delta,pinyin,pretrained,s3]'
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  # The runs and the registry outlive the head: each change is copied to the bucket, and a new head
  # starts from that copy.
  - python -m textray.tracking.mirror restore ~/mlflow.db s3://YOUR-BUCKET/registry
  - >-
    setsid --fork flock --nonblock ~/mirror.lock
    python -m textray.tracking.mirror follow ~/mlflow.db s3://YOUR-BUCKET/registry
    </dev/null >>~/mlflow.log 2>&1
  - >-
    curl -sf http://127.0.0.1:5000/health ||
    MLFLOW_DISABLE_TELEMETRY=true setsid --fork
    mlflow server --host 127.0.0.1 --port 5000
    --backend-store-uri sqlite:///$HOME/mlflow.db
    --artifacts-destination s3://YOUR-BUCKET/mlflow
    </dev/null >>~/mlflow.log 2>&1
  - >-
    ulimit -n 65536;
    MLFLOW_TRACKING_URI=http://127.0.0.1:5000 TEXTRAY_STORAGE=s3://YOUR-BUCKET/textray
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
