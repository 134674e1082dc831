# NME-seq on CORe50, as in the EvoPrompt paper. Give --data.root.
extends: [nme_cifar.yaml, data/evoprompt_core50.yaml]
