# The small char-CNN of Zhang, Zhao and LeCun (2015) on Amazon Polarity.
# `amazon_polarity` is a folder with the authors' files if there is one, and else the copy on the hub.
command: train
data: [amazon_polarity]
model: charcnn
name: amazon_polarity_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 30000}
