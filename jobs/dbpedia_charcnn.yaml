# The small char-CNN of Zhang, Zhao and LeCun (2015) on DBpedia.
# `dbpedia` is a folder with the authors' files if there is one, and else the copy on the hub.
command: train
data: [dbpedia]
model: charcnn
name: dbpedia_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 5000}
