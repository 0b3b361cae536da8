# VDCNN-29 of Conneau et al. (2017), with the paper's length and SGD schedule.
command: train
data: [ag_news]
model: vdcnn
name: ag_news_vdcnn
set: {depth: 29, pooling: max, recipe: paper}
