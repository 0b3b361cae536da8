# The small char-CNN of Zhang, Zhao and LeCun (2015) on Amazon Full.
# `amazon_full` is a folder with the authors' files: textray knows no copy on the hub.
command: train
data: [amazon_full/]
model: charcnn
name: amazon_full_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 30000}
