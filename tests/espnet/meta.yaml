espnet: '202511'
files:
  s2t_model_file: exp/ctc/valid.total_count.ave_5best.pth
python: 3.11.7 (main, May  9 2026, 07:35:25) [GCC 12.2.0]
timestamp: 1798895086.044046
torch: 2.11.0+cu130
yaml_files:
  s2t_train_config: exp/ctc/config.yaml
