# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
RUN := .venv-run
DEV := .venv

.PHONY: demo test lint types starter chest-starter speed gpu

demo: $(RUN)/installed
	$(RUN)/bin/edge-infer demo

# Idle threads of one worker must not spin on the other's core.
test: lint types
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(DEV)/bin/pytest --numprocesses 2 --dist loadfile

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .

# mypy cannot follow the folder mapping in pyproject.toml, so it checks an installed copy.
# Running the demo from that copy shows that the package holds all its files.
types: $(DEV)/installed
	rm -rf build
	$(DEV)/bin/pip install --quiet --no-deps --target build/site .
	cd build/site && ../../$(DEV)/bin/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p edge_infer
	cd build/site && ../../$(DEV)/bin/python -m edge_infer demo

# make starter CAMUS=path/to/labels.csv HEARTS=path/to/hearts
TRAIN_STARTER = $(DEV)/bin/torchrun --standalone --nproc-per-node 2 -m edge_infer train views --hearts "$(HEARTS)" \
	--backbone efficientnet_b0.ra_in1k --size 128 --batch-size 24 --freeze-early --bfloat16
starter: $(DEV)/installed
	$(TRAIN_STARTER) --out runs/simulated --epochs 15 --simulated-frames 9600
	$(TRAIN_STARTER) --out runs/starter --start-from runs/simulated --data "$(CAMUS)" \
		--epochs 10 --simulated-frames 5400 --learning-rate 0.0003 --unknown SUPRASTERNAL
	$(DEV)/bin/edge-infer export runs/starter --out edge_infer/starter/views --force --half-weights --false-rejection-rate 0.04 \
		--licence "CC BY-NC-SA 4.0, non-commercial scientific research only. Trained on CAMUS: Leclerc et al., IEEE TMI 38(9), 2019, doi 10.1109/TMI.2019.2900516; and on views simulated from the hearts of Rodero et al., PLoS Comput Biol 17(4):e1008851, 2021, by way of MaciejPMarciniak/CardiacMeshConstruction" \
		--notice "Research starter model that knows nine views, seven of them from simulation alone; non-commercial use only."

# make chest-starter NIH=path/to/Data_Entry_2017.csv
chest-starter: $(DEV)/installed
	$(DEV)/bin/edge-infer train fewshot --data "$(NIH)" --out runs/chest-starter --group 1 --frozen \
		--backbone efficientnet_b0.ra_in1k --features 0 --centred --temperature 4 --hidden 64 --embedding 32 \
		--epochs 4 --episodes 100 --learning-rate 0.0003
	$(DEV)/bin/edge-infer export runs/chest-starter --out edge_infer/starter/xray --force --half-weights --false-rejection-rate 0.04 \
		--licence "Apache-2.0. From ImageNet weights in timm, and trained on ChestX-ray14 of the NIH Clinical Center: Wang et al., CVPR 2017, https://nihcc.app.box.com/v/ChestXray-NIHCC" \
		--notice "Built on the research starter base, whose five-shot diagnosis is little better than chance."

# make speed CHECKPOINT=... MODEL=... TABLE=... VIDEO=...
speed: $(DEV)/installed
	$(DEV)/bin/pip install --quiet --editable ".[bench]"
	$(DEV)/bin/python -m benchmarks.cpu peers "$(MODEL)" "$(TABLE)" "$(VIDEO)" "$(CHECKPOINT)"
	$(DEV)/bin/python -m benchmarks.cpu family
	$(DEV)/bin/python benchmarks/pipeline.py "$(CHECKPOINT)" "$(MODEL)" "$(VIDEO)"

gpu: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.gpu

$(RUN)/installed: WHAT := .
$(DEV)/installed: WHAT := .[dev]
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --editable "$(WHAT)"
	touch $@
